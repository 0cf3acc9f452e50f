"""Netica's DNET text files, for nature nodes with their tables written out."""

import math
import re
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from cumulant import limits
from cumulant.formats.network import Network
from cumulant.formats.text import decode, without_comments
from cumulant.model.fields import shown
from cumulant.model.model import Model

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_COMMENT = re.compile(rf'({_QUOTED}|".*+)|//[^\n]*+|/\*.*?(?:\*/|\Z)', re.DOTALL)
_STATEMENT = re.compile(rf'\s*+((?:[^";{{}}]++|{_QUOTED})*+)([;{{}}]|.*+)', re.DOTALL)
_WORD = re.compile(rf'{_QUOTED}|[^\s,()"]++', re.DOTALL)
_UNSUPPORTED = {"DECISION": "decision nodes", "UTILITY": "utility nodes", "DISCONNECTED": "disconnected links"}


class _Node(NamedTuple):
    name: str
    place: int
    fields: dict[str, str]

    def words(self, field: str) -> list[str]:
        return [word.strip('"') for word in _WORD.findall(self.fields.get(field, ""))]


def read(data: bytes) -> Model:
    text = without_comments(decode(data), _COMMENT)
    network = Network(lambda place: text.count("\n", 0, place) + 1)
    nodes = [node for node in _nodes(network, text) if node.fields.get("kind") != "CONSTANT"]  # titles and notes
    for node in nodes:
        example, kind = f", such as {shown(node.name)},", node.fields.get("kind", "NATURE")
        if kind != "NATURE":
            network.refuse(node.place, _UNSUPPORTED.get(kind, f"nodes of the kind {shown(kind)}") + example)
        if any(word.strip("0.") for word in node.words("delays")):
            network.refuse(node.place, f"dynamic nodes{example}", "Expand the network's time in Netica.")
        if "equation" in node.fields and node.fields.keys().isdisjoint(["probs", "functable"]):
            network.refuse(node.place, f"equation nodes{example}", "Convert the equation to a table in Netica.")
        if not (states := _states(node)):
            network.refuse(node.place, f"continuous nodes with no levels{example}")
        network.add_variable(node.place, node.name, states)
    bare = []
    for node in nodes:
        shape = list(map(len, network.begin_table(node.place, node.name, node.words("parents"))))
        if "probs" in node.fields:
            network.add_text(node.place, node.name, re.sub("[(),]", " ", node.fields["probs"]), math.prod(shape))
        elif "functable" in node.fields:
            known = {word: _result(network, node, word) for word in dict.fromkeys(node.words("functable"))}
            results = [known[word] for word in node.words("functable")]
            network.add_table(network.function_table(node.place, node.name, shape, results))
        else:
            network.add_table(network.filled(node.place, shape, 1 / shape[-1]))
            bare.append(node.name)
    model = network.model()
    note = [f"Nodes with no table are taken as uniform: {shown(bare)}."] * bool(bare)
    return replace(model, warnings=(*model.warnings, *note))


def _nodes(network: Network, text: str) -> list[_Node]:
    """The `node` blocks directly in the `bnet` block, with their own `name = value;` statements."""
    nodes: list[_Node] = []
    depth, is_in_node = 0, False
    for statement in _STATEMENT.finditer(text):
        body, end, place = statement[1], statement[2], statement.start(1)
        if end == "{":
            words = body.split()
            if depth == 0 and (words[:1] != ["bnet"] or nodes):
                network.fail(place, f"expected one `bnet` block, but found {shown(body.strip())}.")
            if depth == 1 and (is_in_node := words[:1] == ["node"]):
                if len(words) != 2 or "(" in body:
                    network.refuse(place, "nodes that inherit from a class")
                nodes.append(_Node(words[1], place, {}))
            depth += 1
        elif end == "}" and depth:
            depth -= 1
        elif end == ";" and depth == 2 and is_in_node:
            name, _, value = body.partition("=")
            nodes[-1].fields[name.strip()] = value.strip()
        elif end != ";" and (depth or body or end):
            network.fail(
                place, "the file ends inside a block, or is not Netica's text format. Check that it is complete."
            )
    return nodes


def _states(node: _Node) -> list[str]:
    if named := node.words("states") or (node.words("statetitles") * all(node.words("statetitles"))):
        return named
    if levels := node.words("levels"):
        return [f"{low} to {high}" for low, high in pairwise(levels)] if _is_continuous(node) else levels
    count = node.fields.get("numstates", "")
    return [f"state{k}" for k in range(min(int(count[:9]), limits.MAX_STATES + 1))] if count.isdecimal() else []


def _is_continuous(node: _Node) -> bool:
    return node.fields.get("discrete") == "FALSE"


def _result(network: Network, node: _Node, word: str) -> int:
    """A state's name, `#` and its position, or a value that a level has."""
    states = network.states(node.name)
    if word in states:
        return states[word]
    try:
        if word.startswith("#"):
            return range(len(states)).index(int(word[1:]))
        value, levels = float(word), list(map(float, node.words("levels")))
        if not _is_continuous(node):
            return levels[: len(states)].index(value)
        spans = list(pairwise(levels))[: len(states)]
        # A span includes its lower end, and the highest one its upper end too.
        return [min(span) <= value < max(span) or value == max(span) == max(levels) for span in spans].index(True)
    except ValueError:
        network.fail(node.place, f"in the functable of {shown(node.name)}, {shown(word)} is none of its states.")
