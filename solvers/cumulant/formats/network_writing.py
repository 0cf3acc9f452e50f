"""A Bayesian network as BIF, XMLBIF, Hugin or XDSL, in layouts that pyAgrum and pgmpy read."""

import itertools
import re
from collections.abc import Iterable
from typing import NamedTuple
from xml.sax.saxutils import escape, quoteattr

import orjson

from cumulant.errors import InvalidRequest, TooLarge
from cumulant.formats import renaming
from cumulant.formats.text import MAX_IMPLIED_ENTRIES
from cumulant.model import networks
from cumulant.model.model import Model

_KEYWORDS = "network|variable|probability|property|type|discrete|default|table|net|node|potential|states|data|label"
_IDENTIFIER = re.compile(rf"(?!(?:{_KEYWORDS})\Z)[A-Za-z_]\w*", re.ASCII)
_BIF_VARIABLE = re.compile(rf"(?!.*(?:table|default)[\deE]){_IDENTIFIER.pattern}", re.ASCII)  # pgmpy would see a row
_BIF_STATE = re.compile(rf"(?!(?:{_KEYWORDS})\Z|\d+[eE]\d)(?:[A-Za-z_][\w.]*|\w+|-\d+)", re.ASCII)
_HUGIN_STATE = re.compile(r'(?:(?![",;%(){}\\]|/[/*])[!-~])+')
_XML_WORD = re.compile(r"[^\s\x00-\x1f\ud800-\udfff\ufffe\uffff]+")
_XML_TEXT = re.compile(rf"{_XML_WORD.pattern}(?: {_XML_WORD.pattern})*")
_GENIE_STYLE = '  <interior color="ffffff" /><outline color="000000" /><font color="000000" name="Arial" size="8" />'
_XML_HEAD = '<?xml version="1.0" encoding="UTF-8"?>'


class _Node(NamedTuple):
    name: str
    states: list[str]
    parents: list[int]
    rows: list[str]  # of numbers between blanks, with the last parent fastest


class _Network(NamedTuple):
    nodes: list[_Node]  # by variable
    tables: list[_Node]  # by factor
    comments: list[str]

    def parents(self, node: _Node) -> list[str]:
        return [self.nodes[parent].name for parent in node.parents]


def bif(model: Model) -> bytes:
    network = _prepared(model, "bif", _BIF_VARIABLE, _BIF_STATE)
    lines = [*(f"// {comment}" for comment in network.comments), "network unknown {", "}"]
    for name, states, _, _ in network.nodes:
        lines += [f"variable {name} {{", f"  type discrete [ {len(states)} ] {{ {', '.join(states)} }};", "}"]
    for node in network.tables:
        lines.append(f"probability ( {node.name}{' | ' * bool(node.parents)}{', '.join(network.parents(node))} ) {{")
        conditions = itertools.product(*(network.nodes[parent].states for parent in node.parents))
        for given, row in zip(conditions, node.rows, strict=True):
            lines.append(f"  {'(' + ', '.join(given) + ')' if given else 'table'} {row.replace(' ', ', ')};")
        lines.append("}")
    return _text(lines)


def net(model: Model) -> bytes:
    """pgmpy takes `node ` and `data=` for keywords anywhere: in a comment, or at the end of a name."""
    network = _prepared(model, "net", _IDENTIFIER, _HUGIN_STATE)
    comments = (comment.replace("node", "nod%65").replace("data", "dat%61") for comment in network.comments)
    lines = [*(f"% {comment}" for comment in comments), "net", "{", "}"]
    for name, states, _, _ in network.nodes:
        lines += [f"node {name}", "{", '  states = ("{}");'.format('" "'.join(states)), "}"]
    for node in network.tables:
        nested = [f"({row})" for row in node.rows]
        for count in (len(network.nodes[parent].states) for parent in reversed(node.parents)):
            nested = ["({})".format("\n    ".join(nested[k : k + count])) for k in range(0, len(nested), count)]
        family = " ".join([node.name, "|", *network.parents(node)]).replace("node ", "node\n  ")
        lines += [f"potential ({family})", "{", f"  data = {nested[0]};", "}"]
    return _text(lines)


def xmlbif(model: Model) -> bytes:
    network = _prepared(model, "xmlbif", _XML_TEXT, _XML_TEXT)
    lines = [_XML_HEAD, *(f"<!-- {comment} -->" for comment in network.comments)]
    lines += ['<BIF VERSION="0.3">', "<NETWORK>", "<NAME>unknown</NAME>"]
    for name, states, _, _ in network.nodes:
        lines += ['<VARIABLE TYPE="nature">', *_elements("NAME", [name]), *_elements("OUTCOME", states), "</VARIABLE>"]
    for node in network.tables:
        lines += ["<DEFINITION>", *_elements("FOR", [node.name]), *_elements("GIVEN", network.parents(node))]
        lines += [*_elements("TABLE", [" ".join(node.rows)]), "</DEFINITION>"]
    return _text([*lines, "</NETWORK>", "</BIF>"])


def xdsl_pyagrum(model: Model) -> bytes:
    """pyAgrum takes an XDSL table to have the first parent fastest, where GeNIe and pgmpy have the last."""
    return xdsl(model, -1, "aGrUM 3.3 order")


def xdsl(model: Model, direction: int = 1, writer: str = "Cumulant") -> bytes:
    """The format needs each node after its parents."""
    network = _prepared(model, "xdsl", _XML_WORD, _XML_TEXT)
    lines = [_XML_HEAD, *(f"<!-- {comment} -->" for comment in network.comments)]
    lines += ['<smile version="1.0" id="unknown">', "<nodes>"]
    is_ordered = all(parent < variable for variable, node in enumerate(network.nodes) for parent in node.parents)
    for node in network.nodes if is_ordered else [network.tables[f] for f in networks.parents_first(model.graph)]:
        lines += [f"<cpt id={quoteattr(node.name)}>", *(f"  <state id={quoteattr(state)} />" for state in node.states)]
        lines += _elements("parents", [" ".join(network.parents(node)[::direction])] * bool(node.parents))
        lines += [*_elements("probabilities", [" ".join(node.rows)]), "</cpt>"]
    lines += ["</nodes>", "<extensions>", f'<genie version="1.0" app="{writer}" name="unknown">']
    for index, node in enumerate(network.nodes):  # on a grid
        left, top = 20 + 140 * (index % 8), 20 + 80 * (index // 8)
        lines += [f"<node id={quoteattr(node.name)}>", *_elements("name", [node.name]), _GENIE_STYLE]
        lines += [*_elements("position", [f"{left} {top} {left + 110} {top + 50}"]), "</node>"]
    return _text([*lines, "</genie>", "</extensions>", "</smile>"])


def _prepared(model: Model, format: str, variable_rule: re.Pattern[str], state_rule: re.Pattern[str]) -> _Network:
    if model.kind != "bayesian_network":
        raise InvalidRequest(f"format: {format} holds a bayesian_network, and this model is of the kind {model.kind}.")
    model = model.expanded(f"format: {format} needs", "Use json.")
    graph, names = model.graph, model.names
    if (count := graph.entry_start[-1]) > MAX_IMPLIED_ENTRIES:
        raise TooLarge(f"format: as {format} the model has {count:,} numbers, over {MAX_IMPLIED_ENTRIES:,}. Use json.")
    alike = str.lower if format == "bif" else str  # pgmpy ignores the case of a BIF's variables
    labels = renaming.stand_ins(list(map(names.variable, range(graph.variable_count))), variable_rule, "v", alike)
    tables, comments = [], []
    for factor in range(graph.factor_count):
        *parents, child = graph.scope(factor).tolist()
        states = renaming.stand_ins(names.states_of(child), state_rule, "s")
        if (written := [labels[child], *states]) != (true := [names.variable(child), *names.states_of(child)]):
            comments.append(renaming.comment(written, true))
        rows = orjson.dumps(networks.table(model, factor).reshape(-1, len(states)), option=orjson.OPT_SERIALIZE_NUMPY)
        tables.append(_Node(labels[child], states, parents, rows[2:-2].decode().replace(",", " ").split("] [")))
    return _Network([tables[factor] for factor in networks.children(graph).argsort()], tables, comments)


def _elements(tag: str, texts: Iterable[str]) -> list[str]:
    return [f"  <{tag}>{escape(text)}</{tag}>" for text in texts]


def _text(lines: list[str]) -> bytes:
    return "\n".join([*lines, ""]).encode()
