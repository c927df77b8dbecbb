"""What all the subgraphs of one interpreter share."""

from dataclasses import dataclass, field

from depute.model import Model
from depute.ops.resources import Resources
from depute.runtime.chain import Chain


@dataclass
class Context:
    model: Model
    chain: Chain
    threads: int = 1
    keep_all: bool = False
    resources: Resources = field(default_factory=Resources)
    # The (subgraph, index) of each node whose results have had other shapes than the file's.
    surprises: set[tuple[int, int]] = field(default_factory=set)
    # How often loops have gone round in the current run.
    passes: int = 0
