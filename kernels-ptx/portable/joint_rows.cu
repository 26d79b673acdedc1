// All that the joint head does between its products of matrices. Every sum is in FP32 and in a fixed order.
// Widths are multiples of 128. Reference: the CPU back end's joint.rs.
#include <portable/common.cuh>

constexpr int THREADS = ITEM_WARPS * 32;
constexpr int NORM_PIECES = JOINT_MOST_WIDTH / THREADS / 8;
static_assert(JOINT_ROW_SHARED_BYTES == ITEM_WARPS * JOINT_POOL_COLUMNS * 4 && JOINT_POOL_COLUMNS == 32 * 4,
              "each lane pools four columns");

INLINE float* shared_floats() { return reinterpret_cast<float*>(shared_memory()); }

// Each call in a kernel has a `slot` of its own, so one barrier is enough.
INLINE float sum_block(float x, int slot) {
    float* const parts = shared_floats() + slot * ITEM_WARPS;
    x = sum_lanes<32>(x);
    if (lane_index() == 0) parts[threadIdx.x / 32] = x;
    __syncthreads();
    float sum = 0;
    for (int warp = 0; warp < int(blockDim.x / 32); warp++) sum += parts[warp];
    return sum;
}

// LayerNorm, after an RMSNorm if that has weights. A block holds one row in registers, so `out` may be `in`.
KERNEL(joint_norm, JointNormParams, THREADS, 2) {
    await_previous_kernel();
    const size_t row = size_t(blockIdx.x) * p.width;
    float x[NORM_PIECES][8];
    float weight[8];
    float sum = 0;
    float squares = 0;
    const auto each_piece = [&](auto work) {
#pragma unroll
        for (int piece = 0; piece < NORM_PIECES; piece++) {
            const int column = (piece * blockDim.x + threadIdx.x) * 8;
            if (column < p.width) work(x[piece], column);
        }
    };

    each_piece([&](float (&x)[8], int column) {
        if (p.finish == JOINT_BF16) unpack_eight(load<uint4>(p.in + (row + column) * 2), x);
        if (p.finish != JOINT_BF16) load_eight(reinterpret_cast<const float*>(p.in) + row + column, x);
        squares += sum_of_squares(x);
    });
    if (p.rms_weight) {
        const float scale = rsqrtf(sum_block(squares, 0) / p.width + p.rms_epsilon);
        each_piece([&](float (&x)[8], int column) {
            load_eight(p.rms_weight + column, weight);
            for (int i = 0; i < 8; i++) x[i] = x[i] * scale * weight[i];
        });
    }
    each_piece([&](float (&x)[8], int) {
        for (int i = 0; i < 8; i++) sum += x[i];
    });
    const float mean = sum_block(sum, 1) / p.width;
    squares = 0;
    each_piece([&](float (&x)[8], int) {
        for (int i = 0; i < 8; i++) x[i] -= mean;
        squares += sum_of_squares(x);
    });
    const float scale = rsqrtf(sum_block(squares, 2) / p.width + p.epsilon);
    each_piece([&](float (&x)[8], int column) {
        float term[8];
        load_eight(p.weight + column, weight);
        load_eight(p.bias + column, term);
        for (int i = 0; i < 8; i++) x[i] = x[i] * scale * weight[i] + term[i];
        if (p.finish == JOINT_BF16) return store(p.out + (row + column) * 2, pack_eight(x));
        float* const out = reinterpret_cast<float*>(p.out) + row + column;
        if (p.finish == JOINT_ADD) {
            load_eight(out, term);
            for (int i = 0; i < 8; i++) x[i] += term[i];
        }
        store(out, float4{x[0], x[1], x[2], x[3]});
        store(out + 4, float4{x[4], x[5], x[6], x[7]});
    });
}

// means[s] = the mean of the rows of spans[s]. A block owns 128 columns of one span, and its warps take rows in turn.
KERNEL(joint_pool, JointPoolParams, THREADS, 1) {
    await_previous_kernel();
    const JointRange span = p.spans[blockIdx.x];
    const int first_column = blockIdx.y * JOINT_POOL_COLUMNS;
    float4 sum = {0, 0, 0, 0};
#pragma unroll 4
    for (int row = span.first + warp_index(); row < span.first + span.count; row += ITEM_WARPS) {
        const uint2 x = load<uint2>(p.rows + size_t(row) * p.width + first_column + 4 * lane_index());
        sum.x += low_bf16(x.x);
        sum.y += high_bf16(x.x);
        sum.z += low_bf16(x.y);
        sum.w += high_bf16(x.y);
    }
    store(shared_floats() + 4 * threadIdx.x, sum);
    __syncthreads();
    if (threadIdx.x >= JOINT_POOL_COLUMNS) return;
    float total = 0;
    for (int warp = 0; warp < ITEM_WARPS; warp++) total += shared_floats()[warp * JOINT_POOL_COLUMNS + threadIdx.x];
    p.means[blockIdx.x * p.width + first_column + threadIdx.x] = total / span.count;
}

// Over a warp.
INLINE float dot(const float* a, const float* b, int width) {
    float sum = 0;
#pragma unroll 4
    for (int column = lane_index(); column < width; column += 32) sum = fmaf(a[column], b[column], sum);
    return sum_lanes<32>(sum);
}

// Over a warp, of a and of b plus `more`, if there is more. Each length counts as at least `floor`.
INLINE float cosine(const float* a, const float* b, const float* more, int width, float floor) {
    float ab = 0;
    float aa = 0;
    float bb = 0;
#pragma unroll 2
    for (int column = 4 * lane_index(); column < width; column += 128) {
        const float4 x = load<float4>(a + column);
        const float4 y = load<float4>(b + column);
        const float4 z = more ? load<float4>(more + column) : float4{0, 0, 0, 0};
        const float xs[4] = {x.x, x.y, x.z, x.w};
        const float ys[4] = {y.x + z.x, y.y + z.y, y.z + z.z, y.w + z.w};
        for (int i = 0; i < 4; i++) {
            ab += xs[i] * ys[i];
            aa += xs[i] * xs[i];
            bb += ys[i] * ys[i];
        }
    }
    return sum_lanes<32>(ab) / fmaxf(sqrtf(sum_lanes<32>(aa)), floor) / fmaxf(sqrtf(sum_lanes<32>(bb)), floor);
}

// A block owns one field, and gives its options' mean, weighted by the softmax of their products with the field.
KERNEL(joint_summarize, JointSummaryParams, THREADS, 1) {
    await_previous_kernel();
    const JointRange own = p.own_options[blockIdx.x];
    const float* const options = p.options + size_t(own.first) * p.width;
    float* const scores = p.scores + own.first;
    for (int option = warp_index(); option < own.count; option += ITEM_WARPS) {
        const float product = dot(options + size_t(option) * p.width, p.fields + blockIdx.x * p.width, p.width);
        if (lane_index() == 0) scores[option] = product * rsqrtf(p.width) * LOG2_E;
    }
    __syncthreads();
    float top = -INFINITY;
    for (int option = lane_index(); option < own.count; option += 32) top = fmaxf(top, scores[option]);
    top = max_lanes<32>(top);
    for (int column = 4 * threadIdx.x; column < p.width; column += 4 * THREADS) {
        float4 sum = {0, 0, 0, 0};
        float total = 0;
#pragma unroll 4
        for (int option = 0; option < own.count; option++) {
            const float weight = fast_exp2(scores[option] - top);
            const float4 x = load<float4>(options + size_t(option) * p.width + column);
            total += weight;
            sum.x += weight * x.x;
            sum.y += weight * x.y;
            sum.z += weight * x.z;
            sum.w += weight * x.w;
        }
        const float inverse = fast_reciprocal(total);
        store(p.summaries + blockIdx.x * p.width + column,
              float4{sum.x * inverse, sum.y * inverse, sum.z * inverse, sum.w * inverse});
    }
}

// The rest meet each option with its field, and a warp owns an option.
struct Pair {
    int index;
    int option;
    int field;

    INLINE explicit Pair(const JointPairParams& p) {
        index = blockIdx.x * ITEM_WARPS + warp_index();
        option = index * p.width;
        field = p.owners[min(index, p.count - 1)] * p.width;
    }
};

// out = scale x the cosine of an option's tokens with its question plus the last row, which `more` has for each field.
KERNEL(joint_prior, JointPairParams, THREADS, 1) {
    await_previous_kernel();
    const Pair at(p);
    if (at.index >= p.count) return;
    const float prior = cosine(p.options + at.option, p.fields + at.field, p.more + at.field, p.width, 1e-12f);
    if (lane_index() == 0) p.out[at.index] = p.scale * prior;
}

// out = the field, the option, their product and their distance, side by side.
KERNEL(joint_pair, JointPairParams, THREADS, 1) {
    await_previous_kernel();
    const Pair at(p);
    if (at.index >= p.count) return;
    for (int column = 4 * lane_index(); column < p.width; column += 128) {
        const float4 v = load<float4>(p.fields + at.field + column);
        const float4 u = load<float4>(p.options + at.option + column);
        float* const out = p.out + 4 * at.option + column;
        store(out, v);
        store(out + p.width, u);
        store(out + 2 * p.width, float4{v.x * u.x, v.y * u.y, v.z * u.z, v.w * u.w});
        store(out + 3 * p.width, float4{fabsf(v.x - u.x), fabsf(v.y - u.y), fabsf(v.z - u.z), fabsf(v.w - u.w)});
    }
}

// out += gate x (scale x their cosine + weight . more + bias), where `more` has a row for each option.
KERNEL(joint_score, JointPairParams, THREADS, 1) {
    await_previous_kernel();
    const Pair at(p);
    if (at.index >= p.count) return;
    const float likeness = cosine(p.options + at.option, p.fields + at.field, nullptr, p.width, 1e-8f);
    const float scored = dot(p.more + at.option, p.weight, p.width) + p.bias;
    if (lane_index() == 0) p.out[at.index] += p.gate * (p.scale * likeness + scored);
}
