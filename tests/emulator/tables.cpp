// Checks the twins and the layout functions, each on its own, against NVIDIA's description of the hardware.
//
//   tables FOLDER   where FOLDER holds the layout tables as CSV. Prints what each table confirmed.
//
// Registers and memory are filled from the tables alone, and results are compared with the instruction's definition.
#include <atoms/sm100_tcgen05.cuh>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <map>
#include <random>
#include <sm100/descriptors.cuh>
#include <sstream>
#include <string>

namespace {

struct Row {
    std::map<std::string, std::string> cells;
    const std::string& text(const char* name) const { return cells.at(name); }
    uint64_t operator[](const char* name) const { return std::stoull(text(name), nullptr, 0); }
};

std::string folder;
std::mt19937 chance(1);
int checks;

std::vector<Row> table(const std::string& name) {
    std::ifstream file(folder + "/" + name + ".csv");
    std::vector<std::string> names;
    std::vector<Row> rows;
    for (std::string line, cell; std::getline(file, line);) {
        std::istringstream cells(line);
        if (names.empty()) {
            while (std::getline(cells, cell, ',')) names.push_back(cell);
            continue;
        }
        rows.emplace_back();
        for (size_t i = 0; std::getline(cells, cell, ','); i++) rows.back().cells[names.at(i)] = cell;
    }
    return rows;
}

void expect(bool holds, const std::string& what) {
    checks++;
    if (!holds) {
        fprintf(stderr, "%s: check %d failed\n", what.c_str(), checks);
        exit(1);
    }
}

void report(const std::string& what) {
    if (checks == 0) {
        fprintf(stderr, "%s: the table is empty\n", what.c_str());
        exit(1);
    }
    printf("%s: %d checks\n", what.c_str(), checks);
    checks = 0;
}

void run_block(unsigned threads, const std::function<void()>& body) {
    machine::run_grid([](const void* body) { (*static_cast<const std::function<void()>*>(body))(); }, &body, {1, 1},
                      threads, 32768);
}

// A matrix of random codes and scales, narrow enough in range that every sum is exact in FP32.
struct Operands {
    int format;
    int bits;
    int inputs;
    std::vector<std::vector<uint32_t>> codes, scales;

    Operands(int format, int rows) : format(format), bits(256 / step_inputs(format)), inputs(step_inputs(format)) {
        for (int row = 0; row < rows; row++) {
            codes.emplace_back();
            scales.emplace_back();
            for (int k = 0; k < inputs; k++) {
                const uint32_t sign = chance() % 2 << (bits - 1);
                codes[row].push_back(sign | (bits == 4   ? chance() % 8
                                             : bits == 8 ? 0x30 + chance() % 32
                                                         : 0x3F00 + chance() % 16 * 16));
            }
            for (int block = 0; block < 4; block++)
                scales[row].push_back(0x38 + (row * 5 + block * 3 + chance() % 3) % 12);
        }
    }

    double value(int row, int k) const {
        const uint32_t code = codes[row][k];
        if (format != FORMAT_NVFP4) return format == FORMAT_FP8 ? twin::from_e4m3(code) : twin::from_bf16(code);
        const double sizes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};
        return (code & 8 ? -1 : 1) * sizes[code & 7] * twin::from_e4m3(scales[row][k / 16]);
    }
};

double dot(const Operands& a, int m, const Operands& b, int n) {
    double sum = 0;
    for (int k = 0; k < a.inputs; k++) sum += a.value(m, k) * b.value(n, k);
    return sum;
}

template <int FORMAT>
void check_mma(const std::string& name) {
    const Operands a(FORMAT, 16), b(FORMAT, 8);
    uint32_t a_registers[32][4] = {};
    uint32_t b_registers[32][2] = {};
    uint32_t a_scales[32] = {};
    uint32_t b_scales[32] = {};
    float sums[32][4];
    const auto rows = table(name);
    for (const Row& r : rows) {
        const std::string& operand = r.text("operand");
        const uint64_t lane = r["lane"];
        const uint64_t row = r["row"];
        const uint64_t column = r["col"];
        if (operand == "A") a_registers[lane][r["reg"]] |= a.codes[row][column] << r["elem"] * a.bits;
        if (operand == "B") b_registers[lane][r["reg"]] |= b.codes[row][column] << r["elem"] * b.bits;
        if (operand == "C") sums[lane][r["reg"]] = row - 3.0f * column;
        // Selector 0 reads two lanes of four for A and one for B. The others get junk, NaN included.
        if (operand == "SFA")
            a_scales[lane] |= (lane % 4 < 2 ? a.scales[row][column] : chance() % 2 * 0x40 + 0xBF) << 8 * r["elem"];
        if (operand == "SFB")
            b_scales[lane] |= (lane % 4 < 1 ? b.scales[row][column] : chance() % 2 * 0x40 + 0xBF) << 8 * r["elem"];
    }
    run_block(32, [&] {
        const int lane = threadIdx.x;
        const OperandA<FORMAT> left(a_registers[lane], a_scales[lane]);
        multiply_add(sums[lane], left, OperandB<FORMAT>(b_registers[lane], b_scales[lane]));
    });
    for (const Row& r : rows) {
        if (r.text("operand") != "C") continue;
        expect(sums[r["lane"]][r["reg"]] == r["row"] - 3.0 * r["col"] + dot(a, r["row"], b, r["col"]), name);
    }
    report(name);
}

void check_matrix_loads() {
    uint32_t loaded[2][32][4];
    run_block(32, [&] {
        uint16_t* const own = reinterpret_cast<uint16_t*>(shared_memory()) + 8 * (threadIdx.x * 7 % 32);
        for (int i = 0; i < 8; i++) own[i] = threadIdx.x * 8 + i;
        load_matrices(loaded[0][threadIdx.x], own);
        load_matrices_transposed(loaded[1][threadIdx.x], own);
    });
    for (const Row& r : table("ldmatrix_x4")) {
        const uint16_t got = loaded[r.text("form") == "trans"][r["lane"]][r["reg"]] >> 16 * r["half"];
        expect(got == r["address_lane"] * 8 + r["b16_index"], "ldmatrix_x4");
    }
    report("ldmatrix_x4");
}

void check_conversions() {
    for (const Row& r : table("cvt_f32")) {
        const float x = __uint_as_float(r["f32_bits"]);
        expect(pack_e2m1(x, 1) == (r["e2m1"] | 0x20) && pack_e2m1(1, x) == (r["e2m1"] << 4 | 2),
               "cvt_f32 " + r.text("value"));
        expect(pack_e4m3(x, 1) == (r["e4m3"] | 0x3800), "cvt_f32 " + r.text("value"));
    }
    report("cvt_f32");
}

void check_descriptors() {
    std::map<std::string, uint64_t> descriptors;
    for (const Row& r : table("smem_desc")) descriptors[r.text("layout")] = r["tcgen05_desc"];
    expect(describe_codes(shared_memory()) == descriptors.at("sw32"), "smem_desc");
    expect(describe_scales(shared_memory()) == descriptors.at("scale_block") + 4096 / 16, "smem_desc");
    report("smem_desc");

    for (const Row& r : table("smem_swizzle")) {
        expect(TensorCore::locate(descriptors.at(r.text("layout")), r["row"], r["k_byte"]) == r["offset"],
               "smem_swizzle");
        if (r.text("layout") == "sw32")
            expect(uint64_t(code_offset(r["row"], r["k_byte"])) == r["offset"], "smem_swizzle");
    }
    report("smem_swizzle");

    for (const Row& r : table("scale_swizzle_128x4")) {
        expect(scale_offset(r["row"] % 128, 128) - 4096 + r["scale_index"] % 4 == r["offset"] % 512,
               "scale_swizzle_128x4");
    }
    report("scale_swizzle_128x4");
}

template <int FORMAT>
void check_tensor_core(const std::string& kind, const std::string& type) {
    uint32_t instruction = 0;
    for (const Row& r : table("tcgen05_idesc")) {
        if (r.text("kind") == kind && r.text("a") == type && r.text("b") == type && r["m"] == 128 && r["n"] == 128)
            instruction = r["idesc"];
    }
    expect(describe_instruction(FORMAT) == instruction, kind);

    // Each operand is 4,096 bytes of codes and 512 of scales.
    const Operands operands[2] = {{FORMAT, 128}, {FORMAT, 128}};
    std::vector<unsigned char> image(2 * 4608);
    for (int which = 0; which < 2; which++) {
        const Operands& operand = operands[which];
        for (const Row& r : table("smem_swizzle")) {
            for (uint64_t row = r["row"]; r.text("layout") == "sw32" && row < 128; row += 16) {
                for (int bit = 0; bit < 128; bit++) {
                    const int at = r["k_byte"] * 8 + bit,
                              value = operand.codes[row][at / operand.bits] >> at % operand.bits & 1;
                    image[which * 4608 + row / 16 * 512 + r["offset"] + bit / 8] |= value << bit % 8;
                }
            }
        }
        for (const Row& r : table("scale_swizzle_128x4")) {
            if (r["row"] < 128 && r["scale_index"] < 4)
                image[which * 4608 + 4096 + r["offset"]] = operand.scales[r["row"]][r["scale_index"]];
        }
    }

    constexpr uint32_t SUMS = 128;
    constexpr uint32_t SCALES[2] = {300, 320};
    std::vector<uint32_t> memory(128 * 512);
    std::vector<float> sums(128 * 128);
    run_block(128, [&] {
        TensorCore core(memory.data());
        unsigned char* const a = shared_memory() + 1024;
        unsigned char* const b = a + 4608;
        uint64_t* const done = reinterpret_cast<uint64_t*>(shared_memory());
        if (threadIdx.x == 0) {
            memcpy(a, image.data(), image.size());
            barrier_init(done, 1);
        }
        if (threadIdx.x < 32) core.allocate(reinterpret_cast<uint32_t*>(done + 1));
        __syncthreads();
        if (threadIdx.x < 32) {
            core.copy_scales(SCALES[0], describe_scales(a));
            core.copy_scales(SCALES[1], describe_scales(b));
            for (bool again : {false, true})
                core.multiply<FORMAT>(SUMS, describe_codes(a), describe_codes(b), instruction, SCALES[0], SCALES[1],
                                      again);
            expect(isnan(__uint_as_float(core.cell(SUMS, 0, 0))), kind + " ran before its commit");
            __syncwarp();
            core.commit(done);
        }
        barrier_wait(done, 0);
        for (int n = 0; n < 128; n += 16)
            core.load(&sums[threadIdx.x * 128 + n], (threadIdx.x / 32 * 32 << 16) + SUMS + n);
    });
    for (int i = 0; i < 128 * 128; i++) expect(sums[i] == 2 * dot(operands[0], i / 128, operands[1], i % 128), kind);

    for (const Row& r : table("tcgen05_tmem_scales")) {
        const int which = r.text("operand") == "SFB";
        for (int i = 0; r["k_step"] == 0 && r["row"] < 128 && i < 16; i++) {
            const uint32_t cell = memory[(SCALES[which] + r["tmem_column"]) * 128 + r["tmem_lane"] + i / 4 * 32];
            expect((cell >> 8 * (r["byte_of_scale_0"] + i % 4) & 255) == operands[which].scales[r["row"]][i % 4],
                   "tcgen05_tmem_scales");
        }
    }
    report("tcgen05 " + kind);
}

}  // namespace

int main(int count, char** arguments) {
    if (count != 2) return fprintf(stderr, "usage: tables FOLDER\n"), 2;
    folder = arguments[1];
    check_mma<FORMAT_BF16>("mma_m16n8k16_16bit");
    check_mma<FORMAT_FP8>("mma_m16n8k32_8bit");
    check_mma<FORMAT_NVFP4>("mma_m16n8k64_nvfp4");
    check_matrix_loads();
    check_conversions();
    check_descriptors();
    check_tensor_core<FORMAT_BF16>("f16", "bf16");
    check_tensor_core<FORMAT_FP8>("f8f6f4", "e4m3");
    check_tensor_core<FORMAT_NVFP4>("mxf4nvf4", "e2m1");
}
