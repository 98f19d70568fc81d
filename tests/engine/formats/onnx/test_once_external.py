import onnx

import graphmill
from tests.support.verifying import with_weights


def test_weights_that_were_loaded_from_external_data_can_be_stored_there_again():
    model = with_weights("g (float[1,64] x) => (float[1,64] y) { y = MatMul(x, w) }", w=(64, 64))
    model.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # as `onnx.load` leaves it
    result = graphmill.optimize(model, {"external_data": True, "verify": False})
    assert result.model.graph.initializer[0].raw_data == model.graph.initializer[0].raw_data
