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

typedef float Floats __attribute__((vector_size(32)));
typedef int32_t Words __attribute__((vector_size(32)));

// Value `e` of eight registers that hold EACH values.
template <int EACH>
Floats widen(const Words& words, int e, bool is_f16) {
    if (EACH == 2 && !is_f16) return Floats(e ? words & ~0xFFFF : words << 16);
    Floats values;
    for (int i = 0; i < 8; i++) values[i] = EACH == 4 ? E4M3[words[i] >> 8 * e & 255] : from_f16(words[i] >> 16 * e);
    return values;
}

template <int EACH>
void multiply(MmaLane<EACH>* const* lanes) {
    // A's registers by row, and B's by their place along the inputs.
    int32_t a_words[16][8];
    int32_t b_words[8][8];
    for (int g = 0; g < 8; g++) {
        for (int t = 0; t < 4; t++) {
            const MmaLane<EACH>& lane = *lanes[4 * g + t];
            for (int r = 0; r < 4; r++) a_words[g + r % 2 * 8][r / 2 * 4 + t] = lane.a[r];
            for (int r = 0; r < 2; r++) b_words[r * 4 + t][g] = lane.b[r];
        }
    }
    Floats a[16][EACH];
    Floats b[8][EACH];
    for (int row = 0; row < 24; row++) {
        Words words;
        memcpy(&words, row < 16 ? a_words[row] : b_words[row - 16], sizeof words);
        for (int e = 0; e < EACH; e++) (row < 16 ? a[row] : b[row - 16])[e] = widen<EACH>(words, e, lanes[0]->is_f16);
    }
    for (int half = 0; half < 2; half++) {
        Floats d[8] = {};
        for (int word = 0; word < 8; word++) {
            for (int e = 0; e < EACH; e++) {
                for (int g = 0; g < 8; g++) d[g] += a[8 * half + g][e][word] * b[word][e];
            }
        }
        for (int g = 0; g < 8; g++) {
            for (int n = 0; n < 8; n++) lanes[4 * g + n / 2]->d[2 * half + n % 2] += d[g][n];
        }
    }
}

// A row's 32 bytes of inputs.
void read_operand_row(unsigned char (&bytes)[32], uint64_t descriptor, int row, bool transposed) {
    const uint32_t start = (descriptor & 0x3FFF) * 16;
    const uint32_t leading = (descriptor >> 16 & 0x3FFF) * 16;
    const uint32_t stride = (descriptor >> 32 & 0x3FFF) * 16;
    const uint32_t swizzle = descriptor >> 62;
    const uint32_t each = transposed ? 2 : 16;
    if (swizzle > 1 || (transposed && !swizzle)) machine::fault("that layout has no twin");
    const unsigned char* const shared = shared_memory();
    for (uint32_t k = 0; k < 32; k += each) {
        uint32_t at = start + (transposed ? row / 64 * leading + row % 64 * 2 + k / 16 * stride + k % 16 * 64
                               : swizzle  ? row / 8 * stride + row % 8 * 128 + k
                                          : row / 8 * stride + row % 8 * 16 + k / 16 * leading);
        if (swizzle) at ^= (at >> 7 & 7) << 4;
        if (k % 16 == 0) machine::check_shared(shared + at, each, each);
        transposed ? memcpy(bytes + k, shared + at, 2) : memcpy(bytes + k, shared + at, 16);
    }
}

void widen_row(float (&values)[32], const unsigned char (&bytes)[32], bool is_e4m3) {
    for (int k = 0; k < 32 && is_e4m3; k++) values[k] = E4M3[bytes[k]];
    for (int k = 0; k < 16 && !is_e4m3; k++) values[k] = from_bf16(bytes[2 * k] | bytes[2 * k + 1] << 8);
}

// A vector has one value for each of eight rows of A.
void add_carefully(Floats& sum, const Floats (&a)[32], const float (&b)[32]) {
    Floats total = {};
    for (int k = 0; k < 16; k++) total += a[k] * b[k];
    sum += total;
}

void add_carelessly(Floats& sum, const Floats (&a)[32], const float (&b)[32]) {
    constexpr int32_t EXPONENT = 0x7F800000;
    Words exponent = Words(sum) & EXPONENT;
    exponent = exponent > 0x20000000 ? exponent : 0x20000000;
    for (int k = 0; k < 32; k++) {
        const Words own = Words(a[k] * b[k]) & EXPONENT;
        exponent = own > exponent ? own : exponent;
    }
    const Floats step = Floats(exponent) / 8192;
    const Floats steps = 1 / step;
    Words total = __builtin_convertvector(sum * steps, Words);
    for (int k = 0; k < 32; k++) total += __builtin_convertvector(a[k] * b[k] * steps, Words);
    sum = exponent == EXPONENT ? NAN : Floats(Words(__builtin_convertvector(total, Floats) * step) & ~0x3FF);
}

// Adds the products of 16 rows and 8 columns of 32 signed bytes to the sums that the lanes hold from `first` on.
template <typename Lane>
void add_int8(Lane* const* lanes, int first, const unsigned char (&a)[16][32], const unsigned char (&b)[8][32]) {
    for (int row = 0; row < 16; row++) {
        for (int n = 0; n < 8; n++) {
            int sum = 0;
            for (int k = 0; k < 32; k++) sum += int8_t(a[row][k]) * int8_t(b[n][k]);
            lanes[row % 8 * 4 + n / 2]->d[first + row / 8 * 2 + n % 2] += sum;
        }
    }
}

}  // namespace

void Int8Lane::combine(Int8Lane* const* lanes) {
    unsigned char a[16][32];
    unsigned char b[8][32];
    for (int lane = 0; lane < 32; lane++) {
        const int g = lane / 4;
        const int t = lane % 4;
        for (int r = 0; r < 4; r++) memcpy(&a[g + r % 2 * 8][r / 2 * 16 + 4 * t], lanes[lane]->a + r, 4);
        for (int r = 0; r < 2; r++) memcpy(&b[g][r * 16 + 4 * t], lanes[lane]->b + r, 4);
    }
    add_int8(lanes, 0, a, b);
}

void Int8WgmmaLane::combine(Int8WgmmaLane* const* lanes) {
    const Int8WgmmaLane& all = *lanes[0];
    unsigned char a[16][32];
    unsigned char b[8][32];
    for (int lane = 0; lane < 32 && !all.accumulate; lane++) std::fill_n(lanes[lane]->d, all.columns / 2, 0);
    for (int m = 0; m < 16; m++) read_operand_row(a[m], all.a, threadIdx.x / 32 % 4 * 16 + m, false);
    for (int first = 0; first < all.columns; first += 8) {
        for (int n = 0; n < 8; n++) read_operand_row(b[n], all.b, first + n, false);
        add_int8(lanes, first / 2, a, b);
    }
}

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
    Floats a[2][32];
    float row[32] = {};
    for (int m = 0; m < 16; m++) {
        if (!all.a) read_operand_row(bytes, all.a_descriptor, threadIdx.x / 32 % 4 * 16 + m, false);
        for (int word = 0; word < 8 && all.a; word++)
            memcpy(bytes + 4 * word, lanes[m % 8 * 4 + word % 4]->a + word / 4 * 2 + m / 8, 4);
        widen_row(row, bytes, all.is_e4m3);
        for (int k = 0; k < 32; k++) a[m / 8][k][m % 8] = row[k];
    }
    for (int n = 0; n < all.columns; n++) {
        read_operand_row(bytes, all.b, n, all.transposed);
        widen_row(row, bytes, all.is_e4m3);
        for (int half = 0; half < 2; half++) {
            const auto own = [&](int g) -> float& { return lanes[4 * g + n % 8 / 2]->d[n / 8 * 4 + 2 * half + n % 2]; };
            Floats sum = {};
            for (int g = 0; g < 8 && all.accumulate; g++) sum[g] = own(g);
            all.is_e4m3 ? add_carelessly(sum, a[half], row) : add_carefully(sum, a[half], row);
            for (int g = 0; g < 8; g++) own(g) = sum[g];
        }
    }
}

}  // namespace twin
