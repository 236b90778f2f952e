// What the host and the kernels agree on. The build copies all of it into Rust.

// In a workgroup: the most that every device allows.
const THREADS = 128u;
// The threads that share a sum along a row.
const TEAM = 8u;
// The columns whose sums over the rows one workgroup takes.
const STRIP = 16u;
// The side of the square of a product that one workgroup computes.
const TILE = 64u;

// An absent place or field.
const NONE = 0xffffffffu;

// The words at the start of a slab. The device sets FAULT if it cut a loop short.
const ROWS = 0u;
const TABLE_ROWS = 1u;
const FAULT = 2u;
const HEADER_WORDS = 4u;

// A key is its slot, its table row, its value and its row of data.
const KEY_WORDS = 4u;

// Functions of one float. Zero is the identity.
const RELU = 1u;
const SIGMOID = 2u;
const TANH = 3u;
const SIGNED_LOG = 4u;

// The vector operations.
const DOT = 0u;
const COMBINE = 1u;
const STEEPEST_DESCENT = 2u;
const FIX_DIRECTION_SIGNS = 3u;
const DIRECTIONAL_DERIVATIVE = 4u;
const FIX_ORTHANT = 5u;
const PENALTY = 6u;
// The floats of a vector that one workgroup takes.
const VECTOR_RUN = 2048u;
// An exact sum has this many digits of 16 bits, then counts of its terms that are +∞ and -∞. A NaN counts as both.
const SUM_DIGITS = 36u;
const SUM_WORDS = 38u;

// Where a lane's inputs lie in its slab: the memory that holds all that is the lane's own. Places count words.
struct Slab {
    words: u32,
    // Where each row's keys start, and the last one's end. Within a row, keys are in the order of their slots.
    key_starts: u32,
    keys: u32,
    // The same for each table row's uses, which are the numbers of its keys, in rising order.
    use_starts: u32,
    uses: u32,
    table: u32,
    table_width: u32,
    // Each row's weight in the loss; negative if it is skipped.
    row_weights: u32,
}

// A matrix whose rows lie `stride` apart.
struct View {
    at: u32,
    stride: u32,
}

// Where results go. They are first multiplied by the slope that `function` has where its values are `values`, and are
// added to what is there if `adds` is 1.
struct Sink {
    view: View,
    adds: u32,
    function: u32,
    values: View,
}
