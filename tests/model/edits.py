from dataclasses import replace


def edited(model, tensor=lambda tensor: tensor, node=lambda node: node):
    """The model with these functions applied to each of its tensors and nodes."""

    def subgraph(graph):
        new = {old: tensor(old) for old in graph.tensors}

        def swapped(value, *names):
            return replace(value, **{n: tuple(new[t] for t in getattr(value, n)) for n in names})

        nodes = (node(swapped(n, "inputs", "outputs", "intermediates")) for n in graph.nodes)
        return replace(swapped(graph, "tensors", "inputs", "outputs"), nodes=tuple(nodes))

    return replace(model, subgraphs=tuple(map(subgraph, model.subgraphs)))
