"""A small graph in each format that is dumped as protobuf text."""

import json

TENSORFLOW = r"""# exported by hand
node { name: "init" op: "NoOp" input: "^wé/Assign" }
node {
  name: "w\303\251" op: "VariableV2" device: "/cpu:0"
  attr { key: "dtype" value { type: DT_FLOAT } }
  attr { key: "shape" value { shape { dim { size: 2 } } } }
}
node {
  name: "c" op: "Const"
  attr { key: "value" value { tensor {
    dtype: DT_FLOAT tensor_shape { dim { size: 2 } } tensor_content: "\000\000\200?\000\000\000\300"
  } } }
}
node {
  op: "Neg" name: "minus" input: "c:0"
  attr { key: "T" value { type: DT_FLOAT } }
  attr { key: "future" value { new_kind { level: HIGH } } }
  attr { key: "mixed" value { list { f: [1, 2.5e0, -inf] } } }
}
node {
  name: "wé/Assign" op: "Assign" input: "wé" input: "minus"
  attr { key: "validate_shape" value { b: true } }
}
versions { producer: 21 }
"""
DESC = "output_desc { dtype: DT_FLOAT shape { dim: 2 } layout: 'ND' %s }"
GE_PROTO = rf"""name: "model"
graph {{
  name: "root"
  output: "set:0"
  op {{ name: "a:b" type: "Data" input: "" {DESC % ""} }}
  op {{ name: "set" type: "Assign" input: "v:0" input: "act:0" input: "call:-1" {DESC % ""} }}
  op {{ name: "v" type: "Variable" input: "" {DESC % ""} }}
  op {{
    name: "w" type: "Const" {DESC % ""}
    attr {{ key: "value" value {{ t {{ desc {{ dtype: DT_FLOAT }} data: "\000\000\200?\000\000\000@" }} }} }}
  }}
  op {{ name: "conv" type: "Conv2D" input: "a:b:0" input: "" input: "w:0" stream_id: 2 {DESC % ""}
    attr {{ key: "pads" value {{ list {{ i: 0 i: 1 val_type: VT_LIST_INT }} }} }}
    attr {{ key: "_stream_label" value {{ s: "left" }} }}
    attr {{ key: "_stage_level" value {{ i: 0 }} }}
    attr {{ key: "_force_unknown_shape" value {{ b: true }} }}
  }}
  op {{ name: "act" type: "VendorAct" input: "conv:0"
    {DESC % "attr { key: '_inplace_support_input_index' value { i: 0 } }"}
  }}
  op {{ name: "call" type: "PartitionedCall" subgraph_name: "body"
    output_desc {{ dtype: DT_HIFLOAT8 shape {{ dim: -2 }} }}
  }}
}}
graph {{ name: "body" op {{ name: "inner" type: "Task" }} }}
"""
PACKED = json.dumps(json.dumps({"output_desc_dtype": "DT_INT32", "output_desc_shape": [-1, 3]}))
GE_ONNX = f"""ir_version: 4
producer_name: "GE"
graph {{
  node {{ input: "split:2" input: "x:-1" output: "y:0" name: "y" op_type: "ge:Relu"
    attribute {{ name: "stream_id" i: 1 type: INT }}
    attribute {{ name: "axis" type: INT }}
  }}
  node {{ output: "x:0" output: "x:-1" name: "x" op_type: "ge:Data"
    attribute {{ name: "output_desc_dtype:0" s: "DT_FLOAT16" type: STRING }}
    attribute {{ name: "output_desc_shape:0" ints: 4 ints: 3 type: INTS }}
  }}
  node {{ input: "x:0" output: "split:2" name: "split" op_type: "ge:Split"
    attribute {{ name: "output_desc:2" s: {PACKED} type: STRING }}
  }}
  node {{ name: "body" op_type: "subgraph"
    attribute {{ name: "graph" g {{ node {{ name: "inner" op_type: "ge:Task" }} }} type: GRAPH }}
  }}
  name: "root"
}}
"""
FILES = {"tensorflow": TENSORFLOW, "ge_proto": GE_PROTO, "ge_onnx": GE_ONNX}
