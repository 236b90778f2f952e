// The server's vector operations. A lane's rows are the floats of the operands; a workgroup takes one run of them.
//
// Many devices have no 64-bit floats, so sums are taken in fixed point, wide enough for any product of two floats.
// They are exact, so their order does not matter.

struct Arguments {
    // The operation, then three coefficients, then which of them apply, a bit each.
    settings: u32,
    // Three rows.
    operands: View,
    result: u32,
    // Two for each workgroup. A word is stored as two floats: its high half with the sign, and its low half.
    sums: u32,
}

var<workgroup> digits: array<atomic<i32>, 2u * SUM_WORDS>;

fn kernel_run() {
    if thread < 2u * SUM_WORDS {
        atomicStore(&digits[thread], 0);
    }
    workgroupBarrier();
    let operation = integer(args.settings);
    for (var at = group * VECTOR_RUN + thread; at < min(rows, (group + 1u) * VECTOR_RUN); at += THREADS) {
        let operands = vec3(load(args.operands, 0u, at), load(args.operands, 1u, at), load(args.operands, 2u, at));
        floats[base + args.result + at] = new_value(operation, operands.x, operands.y, operands.z);
        add_terms(operation, operands.x, operands.y, operands.z);
    }
    workgroupBarrier();
    if thread < 2u * SUM_WORDS && group * VECTOR_RUN < rows {
        let word = atomicLoad(&digits[thread]);
        let at = base + args.sums + 2u * (group * 2u * SUM_WORDS + thread);
        floats[at] = f32(word >> 16u);
        floats[at + 1u] = f32(word & 0xffff);
    }
}

fn coefficient(number: u32) -> f32 {
    return float(args.settings + 1u + number);
}

// By its bits, since a device may take the smallest floats for zero.
fn sign_of(x: f32) -> f32 {
    let bits = bitcast<u32>(x);
    return select(select(1.0, -1.0, bits >= 0x80000000u), 0.0, (bits << 1u) == 0u);
}

// The operands come in the order of the operation's fields.
fn new_value(operation: u32, a: f32, b: f32, c: f32) -> f32 {
    switch operation {
        case COMBINE: {
            let applies = (vec3(integer(args.settings + 4u)) & vec3(1u, 2u, 4u)) != vec3(0u);
            let terms = select(vec3(0.0), vec3(coefficient(0u) * a, coefficient(1u) * b, coefficient(2u) * c), applies);
            return terms.x + terms.y + terms.z;
        }
        case STEEPEST_DESCENT: {
            let at_zero = -sign_of(b) * activate(RELU, abs(b) - coefficient(0u));
            return select(-b - coefficient(0u) * sign_of(c), at_zero, sign_of(c) == 0.0);
        }
        case FIX_DIRECTION_SIGNS: {
            return select(a, 0.0, sign_of(a) * sign_of(b) <= 0.0 && !is_nan(a));
        }
        case FIX_ORTHANT: {
            return select(a, 0.0, sign_of(a) * sign_of(b) < 0.0 && !is_nan(a));
        }
        case PENALTY: {
            return a + 2.0 * coefficient(0u) * b;
        }
        default: {
            return a;
        }
    }
}

// The host multiplies the two sums by the penalties.
fn add_terms(operation: u32, a: f32, b: f32, c: f32) {
    if operation == DOT || operation == DIRECTIONAL_DERIVATIVE || operation == PENALTY {
        add_product(0u, select(a, b, operation == PENALTY), b);
    }
    if operation == DIRECTIONAL_DERIVATIVE || operation == PENALTY {
        let side = sign_of(select(c, a, sign_of(c) == 0.0));
        add_product(SUM_WORDS, select(a, b, operation == PENALTY), select(side, sign_of(b), operation == PENALTY));
    }
}

// The lowest digit counts 2⁻²⁹⁸, the square of the smallest float.
fn add_product(sum: u32, a: f32, b: f32) {
    let bits = bitcast<vec2<u32>>(vec2(a, b));
    let side = i32(sign_of(a) * sign_of(b));
    let exponents = (bits >> vec2(23u)) & vec2(0xffu);
    if any(exponents == vec2(0xffu)) {
        let is_undefined = is_nan(a) || is_nan(b) || side == 0;
        atomicAdd(&digits[sum + SUM_DIGITS], i32(is_undefined || side > 0));
        atomicAdd(&digits[sum + SUM_DIGITS + 1u], i32(is_undefined || side < 0));
        return;
    }
    if side == 0 {
        return;
    }
    let whole = (bits & vec2(0x7fffffu)) | select(vec2(0x800000u), vec2(0u), exponents == vec2(0u));
    let place = max(exponents.x, 1u) + max(exponents.y, 1u) - 2u;
    // The product's 48 bits, as three digits.
    let low = whole & vec2(0xffffu);
    let high = whole >> vec2(16u);
    let first = low.x * low.y;
    let second = (first >> 16u) + low.x * high.y + high.x * low.y;
    let shifted = vec3(first & 0xffffu, second & 0xffffu, (second >> 16u) + high.x * high.y) << vec3(place % 16u);
    let parts = side * vec4<i32>(vec4(shifted & vec3(0xffffu), 0u) + vec4(0u, shifted >> vec3(16u)));
    for (var part = 0u; part < 4u; part++) {
        atomicAdd(&digits[sum + place / 16u + part], parts[part]);
    }
}
