"""Ops whose form or meaning has changed, in their older opsets. The node tests cover the newest."""

import numpy as np
import pytest

import oploom as ol
import oploom_onnx

CASES = [
    (7, "Clip<min=-0.5>(x)"),
    (7, "Slice<starts=[1,-2], ends=[1000,-1], axes=[1,3]>(x)"),
    (7, "Pad<pads=[0,0,1,0,0,0,2,1], value=3.0>(x)"),
    (7, 'Upsample<mode="nearest", scales=[1.0,1.0,2.0,1.5]>(x)'),
    (7, 'Upsample<mode="linear", scales=[1.0,1.0,2.0,1.5]>(x)'),
    (7, "Unsqueeze<axes=[0,3]>(x)"),
    (7, "ReduceL2<axes=[1,2], keepdims=0>(x)"),
    (7, "ReduceMean(x)"),
    (7, "LogSoftmax(x)"),
    (7, "Hardmax<axis=2>(x)"),
    (7, "Dropout<ratio=0.9>(x)"),
    (7, "BatchNormalization(x, c, c, c, c)"),
    (7, "BatchNormalization<spatial=0>(x, each, each, each, each)"),
    (7, "LpPool<kernel_shape=[2,2], p=3>(x)"),
    (7, "Selu(x)"),
    (7, "MaxRoiPool<pooled_shape=[2,3], spatial_scale=0.5>(x, rois)"),
    (9, 'Upsample<mode="linear">(x, up)'),
    (9, "Shrink<bias=0.2>(x)"),
    (9, "MeanVarianceNormalization(x)"),
    (10, 'Resize<mode="nearest">(x, mixed)'),
    (10, 'Resize<mode="linear">(x, mixed)'),
    (11, 'Resize<coordinate_transformation_mode="tf_half_pixel_for_nn">(x, none, mixed)'),
    (11, 'Resize<mode="cubic">(x, none, none, sizes)'),
    (11, "Softmax<axis=-2>(x)"),
    (11, "Clip(x, , half)"),
    (11, "ReduceSum<axes=[-1]>(x)"),
    (13, "ReduceSum<noop_with_empty_axes=1>(x)"),
    (13, "ReduceLogSumExp<axes=[0,3]>(x)"),
    (18, "GroupNormalization<num_groups=2>(x, two, two)"),
    (18, 'Resize<mode="linear", antialias=1>(x, , mixed)'),
]


@pytest.mark.parametrize(("opset", "node"), CASES)
def test_one_output(model, agrees, normal, opset, node):
    constants = {
        "c": abs(normal(4)),
        "two": normal(2),
        "each": abs(normal(4, 5, 6)),
        "up": np.float32([1, 1, 2, 3]),
        "mixed": np.float32([1, 1, 0.6, 1.7]),
        "none": np.float32([]),
        "sizes": [2, 4, 3, 9],
        "rois": np.float32([[1, 1, 0, 9, 7], [0, 5, 5, 5, 5], [0, 6, 2, 30, 20]]),
        "half": np.float32(0.5),
    }
    agrees(
        model(f"g (float[n,4,5,6] x) => (float[] y) {{ y = {node} }}", opset, **constants), {"x": normal(2, 4, 5, 6)}
    )


def test_several_outputs(model, agrees, normal):
    text = """g (float[n,6] x) => (float[] a, float[] b, float[] c, float[] d, float[] top, int64[] where) {
        a, b = Split<axis=1, split=[1,5]>(x)  c, d = Split(x)  top, where = TopK<k=2>(x) }"""
    agrees(model(text, 9), {"x": normal(4, 6)})


@pytest.mark.parametrize(("opset", "node"), [(6, "Add(x, x)"), (13, "HardSwish(x)"), (999, "Relu(x)")])
def test_an_op_is_refused_in_an_opset_whose_rules_are_not_known(model, opset, node):
    with pytest.raises(ol.OploomError, match=rf"{node.partition('(')[0]} \(opset {opset}\)"):
        oploom_onnx.load(model(f"g (float[2] x) => (float[2] y) {{ y = {node} }}", opset))
