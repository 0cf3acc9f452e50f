"""Hugin's NET language, for discrete chance nodes with their tables written out."""

import itertools
import math
import re

from cumulant.formats import renaming
from cumulant.formats.network import Network
from cumulant.formats.text import decode, without_comments
from cumulant.model.fields import shown
from cumulant.model.model import Model

_QUOTED = r'"(?:[^"\\]++|\\.)*+"'
_PLAIN = rf'(?:[^"{{}}]++|{_QUOTED})*+'
_COMMENT = re.compile(rf'({_QUOTED}|".*+)|%[^\n]*+', re.DOTALL)
_BLOCK = re.compile(rf"(\w++)({_PLAIN})\{{({_PLAIN})\}}|\S++", re.DOTALL)
_ATTRIBUTE = re.compile(rf'(\w++)\s*+=((?:[^";]++|{_QUOTED})*+);|\S++', re.DOTALL)
_STATE = re.compile(rf'{_QUOTED}|[^\s()"]++', re.DOTALL)
_ESCAPE = re.compile(r'\\(["\\])')
_UNSUPPORTED = {
    "continuous": "continuous nodes",
    "decision": "decision nodes",
    "utility": "utility nodes",
    "function": "function nodes",
    "class": "object-oriented networks (`class`)",
    "instance": "object-oriented networks (`instance`)",
    "temporal": "temporal clones",
}


def read(data: bytes) -> Model:
    text = decode(data)
    if "%" in text:
        text = without_comments(text, _COMMENT)
    network = Network(lambda place: text.count("\n", 0, place) + 1)
    potentials = []
    states_in: dict[str, list[str]] = {}  # many nodes are declared in the same words
    for block in _BLOCK.finditer(text):
        words = f"{block[1]} {block[2]}".split() if block[1] else [block[0]]
        for word in words[:2] if words[0] == "discrete" else words[:1]:
            if word in _UNSUPPORTED:
                network.refuse(block.start(), _UNSUPPORTED[word])
        if block[1] == "potential":
            potentials.append(block)
        elif words[:-1] in (["node"], ["discrete", "node"]):
            if block[3] not in states_in:
                states_in[block[3]] = _states(_attributes(network, block))
            network.add_variable(block.start(), words[-1], states_in[block[3]])
        elif block[1] != "net":
            expected = "a net, node or potential block with its closing brace"
            network.fail(block.start(), f"expected {expected}, but found {shown(' '.join(words))}.")
    for block in potentials:
        _read_potential(network, block)
    return renaming.restored(network.model(), data)


def _attributes(network: Network, block: re.Match[str]) -> dict[str, re.Match[str]]:
    attributes = {}
    for attribute in _ATTRIBUTE.finditer(block.string, *block.span(3)):
        if not attribute[1]:
            network.fail(attribute.start(), f"expected `name = value;`, but found {shown(attribute[0])}.")
        attributes[attribute[1]] = attribute
    return attributes


def _states(attributes: dict[str, re.Match[str]]) -> list[str]:
    words = _STATE.findall(attributes["states"][2]) if "states" in attributes else []
    states = [_ESCAPE.sub(r"\1", word[1:-1]) if word.startswith('"') else word for word in words]
    if any(states) or "state_values" not in attributes:
        return states
    values = _STATE.findall(attributes["state_values"][2])
    if "subtype" in attributes and attributes["subtype"][2].strip(' \t\n"') == "interval":
        return [f"{low} - {high}" for low, high in itertools.pairwise(values)]
    return values


def _read_potential(network: Network, block: re.Match[str]) -> None:
    head = block[2].strip()
    before, _, after = head[1:-1].partition("|")
    if not (head.startswith("(") and head.endswith(")") and before.split()):
        network.fail(block.start(), "expected `potential ( child | parents )`.")
    if len(before.split()) > 1:
        network.refuse(block.start(), "potentials with several children")
    child, parents = before.strip(), after.split()
    shape = list(map(len, network.begin_table(block.start(), child, parents)))
    attributes = _attributes(network, block)
    if "data" in attributes:
        entries = attributes["data"][2].replace("(", " ").replace(")", " ")
        network.add_text(attributes["data"].start(), child, entries, math.prod(shape))
    elif "model_data" in attributes:
        network.refuse(block.start(), "expressions (`model_data`)", "Save the network with its tables generated.")
    else:
        network.add_table(network.filled(block.start(), shape, 1.0))
