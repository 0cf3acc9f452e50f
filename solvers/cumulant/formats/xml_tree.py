"""An XML file as a tree with its tags in capitals, and the line of each element."""

import functools
import re
from collections.abc import Callable
from typing import Any, NoReturn
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from cumulant.errors import InvalidModel
from cumulant.formats.network import Network
from cumulant.formats.text import OTHER_ENCODING

_DECLARATION = re.compile(rb"(?:\xef\xbb\xbf)?(\s*+)(<\?xml\s[^>]*+>)", re.IGNORECASE)


def parse(data: bytes) -> tuple[Element, Callable[[Any], int]]:
    if start := _DECLARATION.match(data):  # XML allows neither blanks before it nor version 0.2's capitals
        data = start[2] * start[2].startswith(b"<?xml") + start[1] + data[start.end() :]
    root = _tree(data)
    return root, functools.partial(_line, data, root)


def text(element: Element) -> str:
    return ("".join(element.itertext()) if len(element) else element.text or "").strip()


def only(network: Network, element: Element, tag: str) -> Element:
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
