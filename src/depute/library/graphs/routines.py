"""Turns a `Schedule` into instructions. This does ahead of time what `bind` does in Python."""

from collections.abc import Hashable, Mapping, Sequence

import numpy as np

from depute.library.payload.plan import Address, Op
from depute.library.payload.programs import Writer
from depute.model import Tensor
from depute.runtime.execute.schedule import Schedule, Step


class Buffers(dict[int, Address]):
    """Where a schedule's buffers are. A constant gets memory only if it is asked for."""

    def __init__(self, schedule: Schedule, writer: Writer) -> None:
        self._buffers, self._constants = schedule.buffers, writer.constants
        self._numbers = {buffer.tensor: number for number, buffer in enumerate(schedule.buffers)}

    def __missing__(self, number: int) -> Address:
        data = self._buffers[number].tensor.data
        assert data is not None
        return self._constants.kept(data)

    def of(self, tensor: Tensor) -> Address:
        return self[self._numbers[tensor]]


class Routines:
    """Writes the one that runs the model, and the one that resets its state."""

    def __init__(self, writer: Writer, state: Mapping[Hashable, np.ndarray]) -> None:
        self._writer, self._plan = writer, writer.plan
        self.run, reset = writer.plan.routine(), writer.plan.routine()
        self._state = {key: writer.plan.allocate(value.nbytes) for key, value in state.items()}
        for key, value in state.items():
            if len(kinds := np.unique(np.frombuffer(value.tobytes(), np.uint8))) == 1:
                reset.add(Op.FILL, self._state[key], int(kinds[0]), value.nbytes)
            elif value.size:
                reset.copy(self._state[key], writer.constants.kept(value), value.nbytes)

    def bind(self, schedule: Schedule, given: Mapping[int, Address]) -> Buffers:
        arena = self._plan.allocate(schedule.arena_size)
        at = Buffers(schedule, self._writer)
        for number, buffer in enumerate(schedule.buffers):
            match buffer.kind, buffer.place:
                case "state", key:
                    at[number] = self._state[key]
                case "arena", int(offset):
                    at[number] = arena.moved(offset)
                case "own", _:
                    at[number] = given.get(number) or self._plan.allocate(buffer.tensor.nbytes)
        return at

    def steps(self, schedule: Schedule, at: Buffers) -> None:
        for step in schedule.steps:
            if not step.callees:
                ends = [at[number] for number in (*step.inputs, *step.outputs)]
                self._writer.run(self.run, step.partition, ends)
            elif step.partition.nodes[0].op == "WHILE":
                self._loop(step, at)
            else:
                self._branch(step, at)

    def commit(self, schedule: Schedule, at: Buffers) -> None:
        for old, new in schedule.commits:
            self.run.copy(at[old], at[new], schedule.buffers[old].tensor.nbytes)

    def _call(self, callee: Schedule, at: Buffers) -> None:
        self.steps(callee, at)
        self.commit(callee, at)

    def _pass(
        self, to: Buffers, targets: Sequence[Tensor], at: Buffers, values: Sequence[Tensor]
    ) -> None:
        """A constant target has its value already. Values that change places are read first."""
        pairs = [pair for pair in zip(targets, values, strict=True) if pair[0].data is None]
        moves = [(to.of(target), at.of(value), target.nbytes) for target, value in pairs]
        moves = [move for move in moves if move[0] != move[1]]
        written = {target for target, _, _ in moves}
        for position, (target, source, size) in enumerate(moves):
            if source in written:
                self.run.copy(spare := self._plan.allocate(size), source, size)
                moves[position] = target, spare, size
        for move in moves:
            self.run.copy(*move)

    def _loop(self, step: Step, at: Buffers) -> None:
        (node,), (test, body) = step.partition.nodes, step.callees
        inside, carried = self.bind(body, {}), body.graph.inputs
        pairs = zip(test.inputs, carried, strict=True)
        testing = self.bind(test, {own: inside.of(t) for own, t in pairs if t.data is None})
        self._pass(inside, carried, at, node.inputs)
        start = len(self.run.words)
        self._call(test, testing)
        leave = self.run.add(Op.JUMP_IF, 0, testing[test.outputs[0]], 1, False)
        self._call(body, inside)
        self._pass(inside, carried, inside, body.graph.outputs)
        self.run.add(Op.JUMP, start)
        self.run.land(leave)
        self._pass(at, node.outputs, inside, carried)

    def _branch(self, step: Step, at: Buffers) -> None:
        """The last branch is for every value that no other is for."""
        (node,), branches = step.partition.nodes, step.callees
        branches = branches[::-1] if node.op == "IF" else branches
        choice, size = at.of(node.inputs[0]), node.inputs[0].nbytes
        entries = [self.run.add(Op.JUMP_IF, 0, choice, size, i) for i in range(len(branches) - 1)]
        exits = []
        for branch, entry in zip((branches[-1], *branches[:-1]), (None, *entries), strict=True):
            if entry:
                self.run.land(entry)
            inside = self.bind(branch, {})
            self._pass(inside, branch.graph.inputs, at, node.inputs[1:])
            self._call(branch, inside)
            self._pass(at, node.outputs, inside, branch.graph.outputs)
            exits.append(self.run.add(Op.JUMP, 0))
        for jump in exits:
            self.run.land(jump)
