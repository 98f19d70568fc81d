"""Decodes a binary TensorFlow GraphDef into the same messages that its text form gives.

The binary form has numbers in place of names, so it needs a schema. The tables below hold the numbers from TensorFlow's
`core/framework/*.proto`, and the protobuf library decodes with message types that are built from them.
"""

from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from graphmill.engine.errors import InvalidGraphError
from graphmill.engine.formats.dumps.protobuf_text import TextMessage
from graphmill.engine.formats.wire import TruncatedError, WireError, fields

_MESSAGES = {
    "GraphDef": "1 node Node*, 2 library Library, 3 version int32, 4 versions Versions, 5 debug_info DebugInfo",
    "Versions": "1 producer int32, 2 min_consumer int32, 3 bad_consumers int32*",
    "Node": """1 name bytes, 2 op bytes, 3 input bytes*, 4 device bytes, 5 attr AttrEntry*,
        6 experimental_debug_info NodeOrigin, 7 experimental_type FullType""",
    "NodeOrigin": "1 original_node_names bytes*, 2 original_func_names bytes*",
    "FullType": "1 type_id FullTypeId, 2 args FullType*, 3 s bytes, 4 i int64",
    "AttrEntry": "1 key bytes, 2 value Attr",
    "Attr": """1 list List, 2 s bytes, 3 i int64, 4 f float, 5 b bool, 6 type DataType, 7 shape Shape, 8 tensor Tensor,
        9 placeholder bytes, 10 func Call""",
    "List": """2 s bytes*, 3 i int64*, 4 f float*, 5 b bool*, 6 type DataType*, 7 shape Shape*, 8 tensor Tensor*,
        9 func Call*""",
    "Call": "1 name bytes, 2 attr AttrEntry*",
    "Shape": "2 dim Dim*, 3 unknown_rank bool",
    "Dim": "1 size int64, 2 name bytes",
    "Tensor": """1 dtype DataType, 2 tensor_shape Shape, 3 version_number int32, 4 tensor_content bytes,
        5 float_val float*, 6 double_val double*, 7 int_val int32*, 8 string_val bytes*, 9 scomplex_val float*,
        10 int64_val int64*, 11 bool_val bool*, 12 dcomplex_val double*, 13 half_val int32*,
        14 resource_handle_val Handle*, 15 variant_val Variant*, 16 uint32_val uint32*, 17 uint64_val uint64*,
        18 float8_val bytes""",
    "Handle": """1 device bytes, 2 container bytes, 3 name bytes, 4 hash_code uint64, 5 maybe_type_name bytes,
        6 dtypes_and_shapes HandleData*""",
    "HandleData": "1 dtype DataType, 2 shape Shape",
    "Variant": "1 type_name bytes, 2 metadata bytes, 3 tensors Tensor*",
    "Library": "1 function Function*, 2 gradient Gradient*, 3 registered_gradients RegisteredGradient*",
    "Gradient": "1 function_name bytes, 2 gradient_func bytes",
    "RegisteredGradient": "1 gradient_func bytes, 2 registered_op_type bytes",
    "Function": """1 signature Signature, 3 node_def Node*, 4 ret TextEntry*, 5 attr AttrEntry*,
        6 control_ret TextEntry*, 7 arg_attr ArgAttrsEntry*, 8 resource_arg_unique_id NumberEntry*""",
    "TextEntry": "1 key bytes, 2 value bytes",
    "NumberEntry": "1 key uint32, 2 value uint32",
    "ArgAttrsEntry": "1 key uint32, 2 value ArgAttrs",
    "ArgAttrs": "1 attr AttrEntry*",
    "Signature": """1 name bytes, 2 input_arg Arg*, 3 output_arg Arg*, 4 attr AttrDef*, 5 summary bytes,
        6 description bytes, 8 deprecation Deprecation, 16 is_aggregate bool, 17 is_stateful bool,
        18 is_commutative bool, 19 allows_uninitialized_input bool, 20 control_output bytes*,
        21 is_distributed_communication bool""",
    "Arg": """1 name bytes, 2 description bytes, 3 type DataType, 4 type_attr bytes, 5 number_attr bytes,
        6 type_list_attr bytes, 7 handle_data HandleData*, 16 is_ref bool, 17 experimental_full_type FullType""",
    "AttrDef": """1 name bytes, 2 type bytes, 3 default_value Attr, 4 description bytes, 5 has_minimum bool,
        6 minimum int64, 7 allowed_values Attr""",
    "Deprecation": "1 version int32, 2 explanation bytes",
    "DebugInfo": """1 files bytes*, 2 traces NamedTraceEntry*, 4 frames_by_id FrameEntry*,
        5 name_to_trace_id TraceIdEntry*, 6 traces_by_id TraceEntry*""",
    "NamedTraceEntry": "1 key bytes, 2 value Trace",
    "FrameEntry": "1 key fixed64, 2 value Frame",
    "TraceIdEntry": "1 key bytes, 2 value fixed64",
    "TraceEntry": "1 key fixed64, 2 value Trace",
    "Trace": "1 file_line_cols Frame*, 2 frame_id fixed64*",
    "Frame": "1 file_index int32, 2 line int32, 3 col int32, 4 func bytes, 5 code bytes",
}
"""Each field's number, name and type. A star marks a repeated field, and a type named `...Entry` is part of a map."""
_DATA_TYPES = """INVALID FLOAT DOUBLE INT32 UINT8 INT16 INT8 STRING COMPLEX64 INT64 BOOL QINT8 QUINT8 QINT32 BFLOAT16
    QINT16 QUINT16 UINT16 COMPLEX128 HALF RESOURCE VARIANT UINT32 UINT64 FLOAT8_E5M2 FLOAT8_E4M3FN FLOAT8_E4M3FNUZ
    FLOAT8_E4M3B11FNUZ FLOAT8_E5M2FNUZ INT4 UINT4 INT2 UINT2 FLOAT4_E2M1FN"""
_FULL_TYPES = {
    0: "UNSET VAR ANY PRODUCT NAMED",
    20: "FOR_EACH",
    100: "CALLABLE",
    200: "BOOL UINT8 UINT16 UINT32 UINT64 INT8 INT16 INT32 INT64",
    209: "HALF FLOAT DOUBLE COMPLEX64 COMPLEX128 STRING BFLOAT16",
    1000: "TENSOR ARRAY OPTIONAL LITERAL ENCODED SHAPE_TENSOR",
    10102: "DATASET RAGGED ITERATOR",
    10202: "MUTEX_LOCK LEGACY_VARIANT",
}
"""Runs of consecutive numbers, by the first one."""
_ENUMS = {
    "DataType": {
        number: f"DT_{name}{suffix}"
        for first, suffix in ((0, ""), (100, "_REF"))
        for number, name in enumerate(_DATA_TYPES.split(), first)
    },
    "FullTypeId": {
        number: f"TFT_{name}"
        for first, names in _FULL_TYPES.items()
        for number, name in enumerate(names.split(), first)
    },
}
_LISTED_FLOATS = 256
"""Up to this many floats get their shortest decimal form, as in text. More would be slow, and round to the same."""


def read_graph_def(path: Path) -> TextMessage:
    data = path.read_bytes()
    try:
        for _ in fields(data, 0, len(data)):  # unlike the library, this says where a file is cut off
            pass
        return _converted(_graph_def_class().FromString(data))
    except (WireError, DecodeError) as error:
        fault = "truncated" if isinstance(error, TruncatedError) else "corrupt"
        raise InvalidGraphError(f"the file is {fault}, or is not a TensorFlow GraphDef: {error}") from None


@cache
def _schema(message: str) -> dict[int, tuple[str, str]]:
    """Returns the name and the type of each field of a message, by number."""
    return {int(number): (name, type) for number, name, type in map(str.split, _MESSAGES[message].split(","))}


@cache
def _graph_def_class() -> type[Message]:
    """Builds the message types. Enums are declared as integers, so that a number from a newer release is kept."""
    file = descriptor_pb2.FileDescriptorProto(name="graph_def.proto")
    for message in _MESSAGES:
        record = file.message_type.add(name=message)
        for number, (name, spelled) in _schema(message).items():
            kind = spelled.removesuffix("*")
            field = record.field.add(name=name, number=number)
            field.label = field.LABEL_OPTIONAL if kind == spelled else field.LABEL_REPEATED
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = field.TYPE_INT32 if kind in _ENUMS else getattr(field, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("GraphDef"))


def _converted(record: Message) -> TextMessage:
    """Returns a record's fields as the text parser would. An unknown field is named `field_<number>`."""
    message, schema = TextMessage(line=None), _schema(record.DESCRIPTOR.name)
    for field, content in record.ListFields():
        name, spelled = schema[field.number]
        kind = spelled.removesuffix("*")
        items: list[Any] = [content] if kind == spelled else content[:]
        if kind.endswith("Entry"):  # a map has no order in binary form, and text lists it by key
            items.sort(key=lambda entry: entry.key)
        if kind in _MESSAGES:
            items = [_converted(item) for item in items]
        elif kind in _ENUMS:
            items = [_ENUMS[kind].get(item) or f"{kind}_{item}" for item in items]
        elif field.type == FieldDescriptor.TYPE_FLOAT and len(items) <= _LISTED_FLOATS:
            items = [float(str(np.float32(item))) for item in items]
        message.fields[name] = items
    for unknown in UnknownFieldSet(record):  # type: ignore[attr-defined]
        if isinstance(unknown.data, int | bytes):
            message.fields.setdefault(f"field_{unknown.field_number}", []).append(unknown.data)
    return message
