// Small integers, out of the 32-bit words that hold them.

fn four_int8(word: u32) -> vec4i {
    return bitcast<vec4i>(vec4u(word) << vec4u(24, 16, 8, 0)) >> vec4u(24);
}

fn four_uint8(word: u32) -> vec4i {
    return vec4i((vec4u(word) >> vec4u(0, 8, 16, 24)) & vec4u(255));
}

fn four_bool(word: u32) -> vec4i {
    return min(four_uint8(word), vec4i(1));
}

fn four_int16(words: vec2u) -> vec4i {
    return bitcast<vec4i>(words.xxyy << vec4u(16, 0, 16, 0)) >> vec4u(16);
}

fn one_int8(word: u32, part: i32) -> i32 {
    return bitcast<i32>(word << u32(24 - 8 * part)) >> 24u;
}

fn one_uint8(word: u32, part: i32) -> i32 {
    return i32((word >> u32(8 * part)) & 255u);
}

fn one_bool(word: u32, part: i32) -> i32 {
    return min(one_uint8(word, part), 1);
}

fn one_int16(word: u32, part: i32) -> i32 {
    return bitcast<i32>(word << u32(16 - 16 * part)) >> 16u;
}

// An index that does not fit 32 bits is out of range on the same side as the nearest that does.
fn held_int64(words: vec2i) -> i32 {
    return select((words.y >> 31u) ^ 2147483647, words.x, words.y == (words.x >> 31u));
}

// Arithmetic that WGSL lacks, or that it allows to be too coarse.

fn to_integer(x: vec4f) -> vec4i {
    let held = vec4i(clamp(x, vec4f(-2147483648.0), vec4f(2147483520.0)));
    let is_nan = (bitcast<vec4u>(x) << vec4u(1)) > vec4u(0xff000000u);
    return select(select(held, vec4i(2147483647), x >= vec4f(2147483648.0)), vec4i(0), is_nan);
}

fn round_away(x: vec4f) -> vec4f {
    return trunc(x + sign(x) * 0.49999997);
}

fn logistic(x: vec4f) -> vec4f {
    return 1.0 / (1.0 + exp(min(-x, vec4f(87))));
}

// Some drivers' own tanh overflows, and none is precise near 0.
fn held_tanh(x: vec4f) -> vec4f {
    let power = exp(2.0 * clamp(x, vec4f(-10), vec4f(10)));
    let q = x * x;
    let series = x * (1.0 + q * (-1.0 / 3.0 + q * (2.0 / 15.0 - q * (17.0 / 315.0))));
    return select((power - 1.0) / (power + 1.0), series, abs(x) < vec4f(0.2));
}

// Of x + pi * `shift`. Pi is taken off in parts, of which the first two multiply exactly.
fn shifted_sine(x: vec4f, shift: f32) -> vec4f {
    let halves = round(x * 0.318309886 + shift);
    let n = shift - halves;
    let r = fma(n, vec4f(1.509958e-7), fma(n, vec4f(9.67502594e-4), fma(n, vec4f(3.140625), x)));
    let q = r * r;
    let tail = 1.0 / 120.0 + q * (-1.0 / 5040.0 + q * (1.0 / 362880.0 - q * (1.0 / 39916800.0)));
    return (r + r * q * (q * tail - 1.0 / 6.0)) * (1.0 - 4.0 * fract(halves * 0.5));
}
