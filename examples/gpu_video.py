"""Dims a video's background, with frames and masks that never visit the host.

python examples/gpu_video.py mediapipe_selfie_segmentation_f16.tflite PHOTO RESULT.png

A shader pans across the photo, where a camera would be. The model's last layer is a custom
operator, for which this supplies WGSL in place of depute's own.
"""

import sys

import numpy as np
from PIL import Image

import depute

SIDE, FRAMES = 256, 8

CAMERA = f"""
@group(0) @binding(0) var<storage> photo: array<f32>;
@group(0) @binding(1) var<storage, read_write> frame: array<f32>;
@group(0) @binding(2) var<storage> pan: u32;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {{
    frame[id.x] = photo[min(id.x + 3 * pan, {SIDE * SIDE * 3 - 1})];
}}"""

DIM = """
@group(0) @binding(0) var<storage, read_write> frame: array<f32>;
@group(0) @binding(1) var<storage> mask: array<f32>;
@compute @workgroup_size(64) fn main(@builtin(global_invocation_id) id: vec3u) {
    frame[id.x] *= 0.2 + 0.8 * mask[id.x / 3];
}"""

# A transposed convolution to one channel, with a stride of 2 and a filter of 2 by 2.
UPSAMPLE = """
fn element(i: i32) -> f32 {
    let y = i / output_shape[2];
    let x = i % output_shape[2];
    let depth = input0_shape[3];
    let pixel = (y / 2 * input0_shape[2] + x / 2) * depth;
    let tap = (y % 2 * 2 + x % 2) * depth;
    var total = input2(0);
    for (var c = 0; c < depth; c++) {
        total += input0(pixel + c) * input1(tap + c);
    }
    return total;
}"""


def over_a_frame(device, code, *buffers):
    """A function that runs the shader once for each number of a frame."""
    stage = {"module": device.create_shader_module(code=code)}
    pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
    entries = [{"binding": i, "resource": {"buffer": buffer}} for i, buffer in enumerate(buffers)]
    group = device.create_bind_group(layout=pipeline.get_bind_group_layout(0), entries=entries)

    def run():
        encoder = device.create_command_encoder()
        compute = encoder.begin_compute_pass()
        compute.set_pipeline(pipeline)
        compute.set_bind_group(0, group)
        compute.dispatch_workgroups(SIDE * SIDE * 3 // 64)
        compute.end()
        device.queue.submit([encoder.finish()])

    return run


def main(model, photo_path, result_path):
    gpu = depute.delegates.Gpu(custom_ops={"Convolution2DTransposeBias": UPSAMPLE})
    device, usage = gpu.wgpu_device, "STORAGE|COPY_SRC|COPY_DST"
    pixels = np.float32(Image.open(photo_path).convert("RGB").resize((SIDE, SIDE))) / 255
    photo = device.create_buffer_with_data(data=pixels, usage=usage)
    sizes = pixels.nbytes, pixels.nbytes // 3, 4
    frame, mask, pan = (device.create_buffer(size=size, usage=usage) for size in sizes)
    capture = over_a_frame(device, CAMERA, photo, frame, pan)
    dim = over_a_frame(device, DIM, frame, mask)

    with depute.Interpreter(model, delegates=gpu) as it:
        it.bind_buffer(it.get_input_details()[0]["index"], frame)
        it.bind_buffer(it.get_output_details()[0]["index"], mask)
        for distance in reversed(range(FRAMES)):
            device.queue.write_buffer(pan, 0, np.uint32([distance]))
            capture()
            it.invoke()  # returns without waiting: the queue keeps the three in order
            dim()
        print(gpu.device, *{node.delegate for node in it.delegation.nodes}, sep="\n")

    last = np.frombuffer(device.queue.read_buffer(frame), np.float32).reshape(pixels.shape)
    Image.fromarray(np.uint8(last * 255)).save(result_path)


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 4 else sys.exit(__doc__)
