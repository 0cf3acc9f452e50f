"""GeNIe's and SMILE's XDSL: tables, deterministic nodes and noisy-MAX."""

import functools
import math
import re
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np

from cumulant.formats import renaming, xml_tree
from cumulant.formats.network import Network
from cumulant.formats.xml_tree import only, text
from cumulant.model.builders import factor_graph
from cumulant.model.fields import shown
from cumulant.model.model import Model
from cumulant.numerics.kernels import FloatRows

_UNSUPPORTED = {
    "DECISION": "decision nodes",
    "UTILITY": "utility nodes",
    "MAU": "multi-attribute utility nodes",
    "EQUATION": "equation nodes",
    "NOISYADDER": "noisy-adder nodes",
}
# GeNIe lists a noisy-MAX's states from the highest down. A table keeps that order, and `noisy_max` must reverse it.
_LARGEST_TABLE = 4096
_AGRUM, _LAST_KNOWN_AGRUM = re.compile(r"aGrUM (\d{1,4})\.(\d{1,4})"), (3, 3)


def read(data: bytes) -> Model:
    root, line_of = xml_tree.parse(data)
    network = Network(line_of)
    if root.tag != "SMILE":
        network.fail(root, f"an XDSL file is a <smile> element, not {shown(root.tag.lower())}.")
    nodes = list(only(network, root, "NODES"))
    sizes = {node.get("id"): len(node.findall("STATE")) for node in nodes}
    writer = _AGRUM.match(next((genie.get("app", "") for genie in root.iter("GENIE")), ""))
    is_reversed = writer is not None and (int(writer[1]), int(writer[2])) <= _LAST_KNOWN_AGRUM
    flipped = set()
    for node in nodes:
        name, states = node.get("id", ""), [state.get("id", "") for state in node.findall("STATE")]
        if node.tag not in ("CPT", "DETERMINISTIC", "NOISYMAX"):
            feature = _UNSUPPORTED.get(node.tag, f"nodes of the type {shown(node.tag.lower())}")
            network.refuse(node, f"{feature}, such as {shown(name)},", "Only chance nodes can be read.")
        if node.get("dynamic"):
            network.refuse(node, f"dynamic nodes, such as {shown(name)},", "Unroll the network in GeNIe.")
        if node.tag == "NOISYMAX" and math.prod(sizes.get(v, 1) for v in [name, *_parents(node)]) > _LARGEST_TABLE:
            flipped.add(name)
        network.add_variable(node, name, states[::-1] if name in flipped else states)
    for node in nodes:
        name, parents = node.get("id", ""), _parents(node)[:: -1 if is_reversed else 1]
        if name in flipped:
            network.add_typed(node, name, parents, functools.partial(_noisy_max, network, node, flipped))
            continue
        shape = list(map(len, network.begin_table(node, name, parents)))
        if node.tag == "NOISYMAX":
            network.add_table(_expanded(network, node, _noisy_max(network, node, flipped), shape))
            continue
        if node.tag == "DETERMINISTIC":
            table = _deterministic(network, only(network, node, "RESULTINGSTATES"), name, shape)
        elif flipped.isdisjoint(parents):
            network.add_text(entries := only(network, node, "PROBABILITIES"), name, text(entries), math.prod(shape))
            continue
        else:
            table = network.numbers(node, text(only(network, node, "PROBABILITIES")), math.prod(shape), name)
        network.add_table(np.flip(table.reshape(shape), tuple(np.flatnonzero([v in flipped for v in parents]))))
    model = renaming.restored(network.model(), data)
    if writer is None or model.graph.arity.max() < 3:
        return model
    note = "were read in that order" if is_reversed else "are from a later version, and were read in GeNIe's order"
    warning = f"pyAgrum up to 3.3 writes XDSL with the first parent fastest. These tables {note}."
    return replace(model, warnings=(warning, *model.warnings))


def _parents(node: Element) -> list[str]:
    return (node.findtext("PARENTS") or "").split()


def _deterministic(network: Network, listed: Element, name: str, shape: list[int]) -> FloatRows:
    results, states = text(listed).split(), network.states(name)
    for unknown in sorted({*results} - states.keys()):
        network.fail(listed, f"{shown(unknown)} is not a state of {shown(name)}.")
    return network.function_table(listed, name, shape, [states[result] for result in results])


def _noisy_max(network: Network, node: Element, flipped: set[str]) -> dict[str, object]:
    """There is a row for each state of each parent, in the order of its `strengths`, and then the leak's."""
    name, parents = node.get("id", ""), _parents(node)
    sizes, width = [len(network.states(parent)) for parent in parents], len(network.states(name))
    rows = network.numbers(node, text(only(network, node, "PARAMETERS")), (sum(sizes) + 1) * width, name)
    rows, strengths = rows.reshape(-1, width)[:, ::-1], (node.findtext("STRENGTHS") or "").split()
    effects, first = [], 0
    for parent, size in zip(parents, sizes, strict=True):
        order = strengths[first : first + size]
        if len(strengths) != sum(sizes) or {*order} != set(map(str, range(size))):
            network.fail(node, f"the <strengths> of {shown(name)} must list each state of {shown(parent)} once.")
        own = rows[first : first + size][np.argsort(list(map(int, order)))]
        effects.append(own[::-1] if parent in flipped else own)
        first += size
    return {"type": "noisy_max", "effects": effects, "leak": rows[-1]}


def _expanded(network: Network, node: Element, fields: dict[str, object], shape: list[int]) -> FloatRows:
    scope = list(map(str, range(len(shape))))
    try:
        alone = factor_graph(
            scale="log", variables=[{"states": n} for n in shape], factors=[{"scope": scope, **fields}]
        )
    except ValueError as error:
        network.fail(node, f"in the noisy-MAX of {shown(node.get('id'))}, {str(error).removeprefix('factors[0].')}")
    return np.exp(alone.graph.table(0))[..., ::-1]
