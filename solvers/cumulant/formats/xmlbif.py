"""XMLBIF 0.3, as JavaBayes, Weka, pgmpy and aGrUM write it, and 0.2."""

import functools
import math
import re
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from cumulant.errors import InvalidModel
from cumulant.formats.network import Network
from cumulant.formats.table_orders import child_slowest, rows_favour
from cumulant.formats.text import OTHER_ENCODING
from cumulant.model.fields import shown
from cumulant.model.model import Model

_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?(\s*+)(<\?xml\s[^>]*+>)", re.IGNORECASE)


def read(data: bytes) -> Model:
    if start := _DECLARATION.match(data):  # XML allows neither blanks before it nor version 0.2's capitals
        data = start[2] * start[2].startswith(b"<?xml") + start[1] + data[start.end() :]
    root = _tree(data)
    network = Network(functools.partial(_line, data, root))
    networks = [root] if root.tag == "NETWORK" else root.findall("NETWORK")
    if len(networks) != 1:
        network.fail(root, f"expected one <NETWORK>, but found {len(networks)}.")
    for variable in networks[0].findall("VARIABLE"):
        role = variable.get("TYPE") or variable.get("type", "nature")
        if role.lower() not in ("nature", "chance", "discrete"):
            network.refuse(variable, f"variables of type {shown(role)}", "Only chance variables can be read.")
        states = variable.findall("OUTCOME") or variable.findall("VALUE")
        network.add_variable(variable, _text(_only(network, variable, "NAME")), list(map(_text, states)))
    for definition in networks[0]:
        if definition.tag in ("DEFINITION", "PROBABILITY"):
            child, parents = _text(_only(network, definition, "FOR")), list(map(_text, definition.findall("GIVEN")))
            size = math.prod(map(len, network.begin_table(definition, child, parents)))
            if definition.find("ENTRY") is not None or definition.find("DEFAULT") is not None:
                network.refuse(definition, "<ENTRY> and <DEFAULT> rows", "Save the network as XMLBIF 0.3.")
            table = _only(network, definition, "TABLE")
            network.add_text(table, child, _text(table), size)
    version = root.get("VERSION") or root.get("version")
    is_old = version == "0.2" or (version is None and networks[0].find("PROBABILITY") is not None)
    return network.model(_in_old_order) if is_old else network.model()


def _in_old_order(model: Model) -> Model:
    """Version 0.2 has the child slowest, unless the rows show that a writer mixed its tags with 0.3's order."""
    old = child_slowest(model)
    return model if rows_favour(model, old) else old


def _text(element: Element) -> str:
    return ("".join(element.itertext()) if len(element) else element.text or "").strip()


def _only(network: Network, element: Element, tag: str) -> Element:
    found = element.findall(tag)
    if len(found) != 1:
        network.fail(element, f"a <{element.tag}> needs one <{tag}>, but this has {len(found)}.")
    return found[0]


def _tree(data: bytes) -> Element:
    """Nothing in a DOCTYPE takes effect: an entity could name another file, and it or a default could fill memory."""
    parser, builder = expat.ParserCreate(), TreeBuilder()

    def refuse_entity(*_: Any) -> NoReturn:
        raise InvalidModel(f"line {parser.CurrentLineNumber}: XML entities are not supported.")

    parser.EntityDeclHandler = parser.SkippedEntityHandler = refuse_entity
    parser.specified_attributes = parser.buffer_text = True
    parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(data, True)
    except expat.ExpatError as error:
        remedy = "" if data.isascii() else f" Is it in another encoding? {OTHER_ENCODING}"
        raise InvalidModel(f"line {error.lineno}: this is not XML: {expat.ErrorString(error.code)}.{remedy}") from None
    except InvalidModel:
        raise
    except (LookupError, ValueError):
        raise InvalidModel(f"line 1: the declared encoding is not supported. {OTHER_ENCODING}") from None
    root = builder.close()
    for element in root.iter():
        if not element.tag.isupper():
            element.tag = element.tag.upper()
    return root


def _line(data: bytes, root: Element, place: Any) -> int:
    """The tree keeps no lines, so the file is parsed again."""
    parser = expat.ParserCreate()
    lines: list[int] = []
    parser.specified_attributes = True
    parser.StartElementHandler = lambda tag, attributes: lines.append(parser.CurrentLineNumber)
    parser.Parse(data, True)
    return next((line for element, line in zip(root.iter(), lines, strict=True) if element is place), 1)
