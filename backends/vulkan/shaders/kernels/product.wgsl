// The three matrix products of a layer.
//
// A workgroup computes a square tile, and each thread 8 × 4 floats of it, in registers. The operands pass through
// workgroup memory a slice at a time, and the next slice is fetched while this one is multiplied. Every float of the
// result is one sum, in rising order.

struct Arguments {
    to: Sink,
    x: View,
    dy: View,
    // In the dense weights: `inputs` rows of `units`.
    matrix: View,
    inputs: u32,
    units: u32,
    bias: u32,
    function: u32,
}

// One factor: `lines` vectors, of which each meets each of the other factor's.
struct Factor {
    view: View,
    lines: u32,
    is_weights: bool,
    // Whether a vector is a row of the view, or a column.
    is_rows: bool,
}

const SLICE = 16u;
const QUADS = TILE / 4u;
// One more, so that threads that write down a column meet different banks.
const PITCH = QUADS + 1u;

var<workgroup> left: array<vec4<f32>, SLICE * PITCH>;
var<workgroup> right: array<vec4<f32>, SLICE * PITCH>;

var<private> corner: vec2<u32>;
var<private> sums: array<vec4<f32>, 8>;

// y = function(x·matrix + bias)
fn kernel_forward() {
    if !multiply(Factor(args.x, rows, false, true), Factor(args.matrix, args.units, true, false), args.inputs) {
        return;
    }
    let count = own_floats(rows, args.units);
    for (var column = 0u; column < count.y; column++) {
        var bias = 0.0;
        if args.bias != NONE {
            bias = weights[args.bias + corner.y + column];
        }
        for (var row = 0u; row < count.x; row++) {
            store(args.to.view, corner.x + row, corner.y + column, activate(args.function, sums[row][column] + bias));
        }
    }
}

// dx = dy·matrixᵀ
fn kernel_input_gradient() {
    if multiply(Factor(args.dy, rows, false, true), Factor(args.matrix, args.inputs, true, true), args.units) {
        put_sums(own_floats(rows, args.inputs));
    }
}

// d matrix = xᵀ·dy
fn kernel_weight_gradient() {
    if multiply(Factor(args.x, args.inputs, false, false), Factor(args.dy, args.units, false, false), rows) {
        put_sums(own_floats(args.inputs, args.units));
    }
}

// How many of the thread's rows and columns lie within the result.
fn own_floats(height: u32, width: u32) -> vec2<u32> {
    return min(vec2(8u, 4u), max(vec2(height, width), corner) - corner);
}

fn put_sums(count: vec2<u32>) {
    for (var row = 0u; row < count.x; row++) {
        for (var column = 0u; column < count.y; column++) {
            put(args.to, corner.x + row, corner.y + column, sums[row][column]);
        }
    }
}

// Sets `corner` and `sums`, unless the workgroup has no tile.
fn multiply(a: Factor, b: Factor, depth: u32) -> bool {
    let across = (b.lines + TILE - 1u) / TILE;
    let tile = vec2(group / across, group % across) * TILE;
    if tile.x >= a.lines {
        return false;
    }
    let own = vec2(thread / QUADS * 2u, thread % QUADS);
    var upper = mat4x4<f32>();
    var lower = mat4x4<f32>();
    var next_a = fetch_share(a, tile.x, 0u, depth);
    var next_b = fetch_share(b, tile.y, 0u, depth);
    for (var start = 0u; start < depth; start += SLICE) {
        left[seat_place(a, thread)] = next_a[0];
        left[seat_place(a, thread + THREADS)] = next_a[1];
        right[seat_place(b, thread)] = next_b[0];
        right[seat_place(b, thread + THREADS)] = next_b[1];
        workgroupBarrier();
        if start + SLICE < depth {
            next_a = fetch_share(a, tile.x, start + SLICE, depth);
            next_b = fetch_share(b, tile.y, start + SLICE, depth);
        }
        for (var k = 0u; k < SLICE; k++) {
            let across = right[k * PITCH + own.y];
            upper = add_outer(upper, left[k * PITCH + own.x], across);
            lower = add_outer(lower, left[k * PITCH + own.x + 1u], across);
        }
        workgroupBarrier();
    }
    corner = tile + 4u * own;
    sums = array(upper[0], upper[1], upper[2], upper[3], lower[0], lower[1], lower[2], lower[3]);
    return true;
}

fn add_outer(sum: mat4x4<f32>, down: vec4<f32>, across: vec4<f32>) -> mat4x4<f32> {
    return mat4x4(
        fma(down.xxxx, across, sum[0]),
        fma(down.yyyy, across, sum[1]),
        fma(down.zzzz, across, sum[2]),
        fma(down.wwww, across, sum[3]),
    );
}

// The depth and the four lines that a seat fetches, chosen so that neighbours read neighbouring memory.
fn seat_share(factor: Factor, seat: u32) -> vec2<u32> {
    return select(vec2(seat / QUADS, seat % QUADS), vec2(seat % SLICE, seat / SLICE), factor.is_rows);
}

fn seat_place(factor: Factor, seat: u32) -> u32 {
    let share = seat_share(factor, seat);
    return share.x * PITCH + share.y;
}

fn fetch_share(factor: Factor, first_line: u32, start: u32, depth: u32) -> mat2x4<f32> {
    return mat2x4(
        fetch_seat(factor, first_line, start, depth, thread),
        fetch_seat(factor, first_line, start, depth, thread + THREADS),
    );
}

// Past the depth it gives zeros. Past the last line it repeats that line, whose results nobody stores.
fn fetch_seat(factor: Factor, first_line: u32, start: u32, depth: u32, seat: u32) -> vec4<f32> {
    let share = seat_share(factor, seat);
    let k = min(start + share.x, depth - 1u);
    let lines = min(first_line + 4u * share.y + vec4(0u, 1u, 2u, 3u), vec4(factor.lines - 1u));
    let stride = factor.view.stride;
    let at = factor.view.at + select(k * stride + lines, lines * stride + k, factor.is_rows);
    var quad: vec4<f32>;
    if factor.is_weights {
        quad = vec4(weights[at.x], weights[at.y], weights[at.z], weights[at.w]);
    } else {
        quad = vec4(float(at.x), float(at.y), float(at.z), float(at.w));
    }
    return select(vec4(0.0), quad, start + share.x < depth);
}
