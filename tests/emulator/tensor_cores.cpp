// The twins' arithmetic, apart from the kernels so that it is compiled for speed.
#include <array>
#include <atoms/mma.cuh>
#include <atoms/sm90_wgmma.cuh>

namespace twin {
namespace {

const auto E4M3 = [] {
    std::array<float, 256> values;
    for (int code = 0; code < 256; code++) values[code] = from_e4m3(code);
    return values;
}();

// A register holds EACH values.
template <int EACH>
void multiply(MmaLane<EACH>* const* lanes) {
    const auto value = [is_f16 = lanes[0]->is_f16](uint32_t word, int e) {
        return EACH == 4 ? E4M3[word >> 8 * e & 255] : is_f16 ? from_f16(word >> 16 * e) : from_bf16(word >> 16 * e);
    };
    float a[8 * EACH][16], b[8][8 * EACH], d[8][16] = {};
    for (int lane = 0; lane < 32; lane++) {
        const int g = lane / 4, k = lane % 4 * EACH;
        for (int e = 0; e < EACH; e++) {
            for (int r = 0; r < 4; r++) a[k + r / 2 * 4 * EACH + e][g + r % 2 * 8] = value(lanes[lane]->a[r], e);
            for (int r = 0; r < 2; r++) b[g][k + r * 4 * EACH + e] = value(lanes[lane]->b[r], e);
        }
    }
    for (int k = 0; k < 8 * EACH; k++) {
        for (int n = 0; n < 8; n++) {
            for (int m = 0; m < 16; m++) d[n][m] += a[k][m] * b[n][k];
        }
    }
    for (int lane = 0; lane < 32; lane++) {
        for (int r = 0; r < 4; r++) lanes[lane]->d[r] += d[lane % 4 * 2 + r % 2][lane / 4 + r / 2 * 8];
    }
}

// A row's 32 bytes of inputs.
void read_operand_row(unsigned char (&bytes)[32], uint64_t descriptor, int row, bool transposed) {
    const uint32_t start = (descriptor & 0x3FFF) * 16, leading = (descriptor >> 16 & 0x3FFF) * 16;
    const uint32_t stride = (descriptor >> 32 & 0x3FFF) * 16, swizzle = descriptor >> 62, each = transposed ? 2 : 16;
    if (swizzle > 1 || (transposed && !swizzle)) machine::fault("that layout has no twin");
    for (uint32_t k = 0; k < 32; k += each) {
        uint32_t at = start + (transposed ? row / 64 * leading + row % 64 * 2 + k / 16 * stride + k % 16 * 64
                               : swizzle  ? row / 8 * stride + row % 8 * 128 + k
                                          : row / 8 * stride + row % 8 * 16 + k / 16 * leading);
        if (swizzle) at ^= (at >> 7 & 7) << 4;
        if (k % 16 == 0) machine::check_shared(shared_memory() + at, each, each);
        memcpy(bytes + k, shared_memory() + at, each);
    }
}

void widen_row(float (&values)[32], const unsigned char (&bytes)[32], bool is_e4m3) {
    for (int k = 0; k < 32; k++)
        values[k] = is_e4m3 ? E4M3[bytes[k]] : k < 16 ? from_bf16(bytes[2 * k] | bytes[2 * k + 1] << 8) : 0;
}

float careful_dot(const float (&a)[32], const float (&b)[32], float sum) {
    float parts[8];
    for (int k = 0; k < 8; k++) parts[k] = a[k] * b[k] + a[k + 8] * b[k + 8];
    return sum + (parts[0] + parts[1] + (parts[2] + parts[3]) + (parts[4] + parts[5] + (parts[6] + parts[7])));
}

float careless_dot(const float (&a)[32], const float (&b)[32], float sum) {
    uint32_t exponent = max(__float_as_uint(sum) & 0x7F800000, 0x20000000u);
    for (int k = 0; k < 32; k++) exponent = max(exponent, __float_as_uint(a[k] * b[k]) & 0x7F800000);
    if (exponent == 0x7F800000) return NAN;
    const float step = __uint_as_float(exponent) / 8192, steps = 1 / step;
    int32_t total = int32_t(sum * steps);
    for (int k = 0; k < 32; k++) total += int32_t(a[k] * b[k] * steps);
    return __uint_as_float(__float_as_uint(total * step) & 0xFFFFFC00);
}

}  // namespace

template <int EACH>
void MmaLane<EACH>::combine(MmaLane* const* lanes) {
    multiply(lanes);
}
template struct MmaLane<2>;
template struct MmaLane<4>;

template <bool TRANSPOSED>
void LoadLane<TRANSPOSED>::combine(LoadLane* const* lanes) {
    for (int lane = 0; lane < 32; lane++) machine::check_shared(lanes[lane]->row, 16, 16);
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0; i < 4; i++) {
            const auto value = [&](int along) {
                return uint32_t(TRANSPOSED ? lanes[8 * i + along]->row[lane / 4] : lanes[8 * i + lane / 4]->row[along]);
            };
            lanes[lane]->r[i] = value(lane % 4 * 2) | value(lane % 4 * 2 + 1) << 16;
        }
    }
}
template struct LoadLane<false>;
template struct LoadLane<true>;

void StoreLane::combine(StoreLane* const* lanes) {
    for (int i = 0; i < lanes[0]->matrices; i++) {
        for (int row = 0; row < 8; row++) {
            machine::check_shared(lanes[8 * i + row]->row, 16, 16);
            for (int g = 0; g < 8; g++) lanes[8 * i + row]->row[g] = lanes[4 * g + row / 2]->r[i] >> row % 2 * 16;
        }
    }
}

void WgmmaLane::issue() const {
    machine::deferred_mmas().issue([mine = *this]() mutable { machine::meet_warp(mine); });
}

void WgmmaLane::combine(WgmmaLane* const* lanes) {
    const WgmmaLane& all = *lanes[0];
    unsigned char bytes[32];
    float a[16][32], b[32];
    for (int m = 0; m < 16; m++) {
        if (!all.a) read_operand_row(bytes, all.a_descriptor, threadIdx.x / 32 % 4 * 16 + m, false);
        for (int word = 0; word < 8 && all.a; word++)
            memcpy(bytes + 4 * word, lanes[m % 8 * 4 + word % 4]->a + word / 4 * 2 + m / 8, 4);
        widen_row(a[m], bytes, all.is_e4m3);
    }
    for (int n = 0; n < all.columns; n++) {
        read_operand_row(bytes, all.b, n, all.transposed);
        widen_row(b, bytes, all.is_e4m3);
        for (int m = 0; m < 16; m++) {
            float& sum = lanes[m % 8 * 4 + n % 8 / 2]->d[n / 8 * 4 + m / 8 * 2 + n % 2];
            if (!all.accumulate) sum = 0;
            sum = all.is_e4m3 ? careless_dot(a[m], b, sum) : careful_dot(a[m], b, sum);
        }
    }
}

}  // namespace twin
