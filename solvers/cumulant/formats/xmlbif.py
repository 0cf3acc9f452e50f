"""XMLBIF 0.3, as JavaBayes, Weka, pgmpy and aGrUM write it, and 0.2."""

import math

from cumulant.formats import renaming, xml_tree
from cumulant.formats.network import Network
from cumulant.formats.table_orders import child_slowest, rows_favour
from cumulant.formats.xml_tree import only, text
from cumulant.model.fields import shown
from cumulant.model.model import Model


def read(data: bytes) -> Model:
    root, line_of = xml_tree.parse(data)
    network = Network(line_of)
    if root.tag == "SMILE":
        network.fail(root, "this is GeNIe's XDSL. Name it .xdsl, or give `format` as xdsl.")
    networks = [root] if root.tag == "NETWORK" else root.findall("NETWORK")
    if len(networks) != 1:
        network.fail(root, f"expected one <NETWORK>, but found {len(networks)}.")
    for variable in networks[0].findall("VARIABLE"):
        role = variable.get("TYPE") or variable.get("type", "nature")
        if role.lower() not in ("nature", "chance", "discrete"):
            network.refuse(variable, f"variables of type {shown(role)}", "Only chance variables can be read.")
        states = variable.findall("OUTCOME") or variable.findall("VALUE")
        network.add_variable(variable, text(only(network, variable, "NAME")), list(map(text, states)))
    for definition in networks[0]:
        if definition.tag in ("DEFINITION", "PROBABILITY"):
            child, parents = text(only(network, definition, "FOR")), list(map(text, definition.findall("GIVEN")))
            size = math.prod(map(len, network.begin_table(definition, child, parents)))
            if definition.find("ENTRY") is not None or definition.find("DEFAULT") is not None:
                network.refuse(definition, "<ENTRY> and <DEFAULT> rows", "Save the network as XMLBIF 0.3.")
            table = only(network, definition, "TABLE")
            network.add_text(table, child, text(table), size)
    version = root.get("VERSION") or root.get("version")
    is_old = version == "0.2" or (version is None and networks[0].find("PROBABILITY") is not None)
    return network.model(_in_old_order) if is_old else renaming.restored(network.model(), data)


def _in_old_order(model: Model) -> Model:
    """Version 0.2 has the child slowest, unless the rows show that a writer mixed its tags with 0.3's order."""
    old = child_slowest(model)
    return model if rows_favour(model, old) else old
