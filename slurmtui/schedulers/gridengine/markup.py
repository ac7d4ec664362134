"""Reads qstat's XML, which an XML parser refuses.

Names and variables are in it as raw bytes, control characters included, and 8.1.9 writes `<` as `%lt;`.
"""

import re
from xml.etree.ElementTree import Element, SubElement

_TAG = re.compile(r"<(/?)([^<>\s/]*)([^<>]*)>([^<]*)")
_NAME = re.compile(r"""\bname=["']([^"']*)""")
_ESCAPES = {"%lt;": "<", "&lt;": "<", "&gt;": ">", "&amp;": "&", "&quot;": '"', "&apos;": "'"}
_ESCAPE = re.compile("|".join(_ESCAPES))


def parse_xml(text: str) -> Element:
    """The document's top element, with no attribute but `name`. Raises ValueError if it is not whole."""
    document = Element("document")
    path = [document]
    for closing, tag, attributes, content in _TAG.findall(text):
        if closing:
            if len(path) == 1 or path.pop().tag != tag:
                raise ValueError(f"</{tag}> closes nothing")
        elif not tag.startswith(("?", "!")):
            element = SubElement(path[-1], tag)
            if attributes and (name := _NAME.search(attributes)):
                element.set("name", name[1])
            if not attributes.endswith("/"):
                element.text = _ESCAPE.sub(lambda match: _ESCAPES[match[0]], content)
                path.append(element)
    if len(path) > 1 or not len(document):
        raise ValueError("it is cut short, or is not XML")
    return document[0]
