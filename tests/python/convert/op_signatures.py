"""Prints src/tf/op_signatures.txt from the ops that the installed TensorFlow registers."""

import collections
import re
import textwrap

HEADER = """\
# The operands and results of TensorFlow's ops, printed by tests/python/convert/op_signatures.py.
# ops | flags | input types | output names and types | defaults of the attributes that those name
# A type is TensorFlow's number, an attribute, [a list attribute] or type*count; & marks a reference.
TfkilnEngineOp|stateful|[InT] [WeightT]|outputs:[OutT]|
"""
# No inference graph has these, or else they only ever stay in TensorFlow.
LEFT_OUT = re.compile(
    r"^_(?!Fused|SwitchN)|Dataset|TPU|^Xla|^Collective|^Nccl|^BoostedTrees|^DTensor|^Tfkiln"
)


def type_of(argument):
    if argument.type_list_attr:
        name = f"[{argument.type_list_attr}]"
    else:
        name = argument.type_attr or str(argument.type)
    count = f"*{argument.number_attr}" if argument.number_attr else ""
    return ("&" if argument.is_ref else "") + name + count


def defaults_of(op):
    arguments = [*op.input_arg, *op.output_arg]
    named = {name for argument in arguments for name in (argument.type_attr, argument.number_attr)}
    for attribute in op.attr:
        if attribute.name in named and attribute.HasField("default_value"):
            value = attribute.default_value
            yield (
                f"{attribute.name}={value.type}"
                if attribute.type == "type"
                else f"{attribute.name}*{value.i}"
            )


def signature_of(op):
    flags = ["stateful"] * op.is_stateful + ["deprecated"] * op.HasField("deprecation")
    outputs = [f"{argument.name}:{type_of(argument)}" for argument in op.output_arg]
    return "|".join(
        " ".join(words) for words in (flags, map(type_of, op.input_arg), outputs, defaults_of(op))
    )


def table():
    from tensorflow.core.framework import op_def_pb2
    from tensorflow.python.client import pywrap_tf_session as session

    names = collections.defaultdict(list)
    for op in op_def_pb2.OpList.FromString(session.TF_GetBuffer(session.TF_GetAllOpList())).op:
        if not LEFT_OUT.search(op.name):
            names[signature_of(op)].append(op.name)
    rows = [
        f"{ops}|{signature}\n"
        for signature, group in names.items()
        for ops in textwrap.wrap(" ".join(sorted(group)))
    ]
    return HEADER + "".join(sorted(rows))


if __name__ == "__main__":
    print(table(), end="")
