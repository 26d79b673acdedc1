// Every kernel's parameters, tables and launch constants. Rust sees them as engine/cuda/src/params.rs.
#pragma once

#ifdef __cplusplus
#define POINTER(type) type*
#else
#define POINTER(type) unsigned long long
#endif

typedef unsigned char byte;
typedef unsigned short bf16;

enum {
    PORTABLE_SHARED_LIMIT = 101376,

    FORMAT_BF16 = 0,
    FORMAT_FP8 = 1,
    FORMAT_NVFP4 = 2,

    // How a GEMM reads its activations. The first four are in steps (portable/steps.cuh).
    ENCODING_BF16 = 0,
    ENCODING_E4M3 = 1,
    ENCODING_NVFP4 = 2,
    ENCODING_NVFP4_TWICE = 3,
    ENCODING_SM90_E4M3 = 4,

    EPILOGUE_STORE = 0,
    EPILOGUE_GATED = 1,
    EPILOGUE_ADD = 2,
    EPILOGUE_PARTIALS = 3,
    EPILOGUE_GATED_CODES = 4,

    TILE_FEATURES = 128,
    // The portable GEMM's threads for each tile of features.
    GEMM_TILE_THREADS = 128,
    GEMM_STAGE_INPUTS = 64,
    GEMM_SHARED_BYTES = 98304,
    SM90_GEMM_THREADS = 384,
    SM90_GEMM_STAGE_BYTES = 128,
    // A tile of up to this many rows is small: its results leave in one piece.
    SM90_SMALL_TILE_ROWS = 144,
    SM90_MOST_SLICES = 4,
    SM90_GEMM_SHARED_BYTES = 232448,
    SM90_SMALL_GEMM_SHARED_BYTES = 229376,
    SM121_GEMM_THREADS = 384,
    SM121_GEMM_SHARED_BYTES = 101376,
    SM121_WARP_ROWS = 144,
    SM100_GEMM_THREADS = 192,
    SM100_GEMM_SHARED_BYTES = 232448,
    SM100_TWIN_BLOCK_BYTES = 262144,
    // The end of a stepped GEMM's shared memory: its barriers and, for each NVFP4 term, the codes on their way out.
    // Its stages have the rest.
    BARRIER_BYTES = 320,
    CODE_STAGING_BYTES = 3840,
    MOST_STAGES = 16,
    PREFETCH_BYTES = 8192,

    CEILING_THREADS = 512,
    CEILING_MMAS = 16,
    SM90_CEILING_SHARED_BYTES = 16384,

    ROW_VALUES_PER_THREAD = 24,
    ROW_MOST_THREADS = 1024,
    ROW_SHARED_BYTES = 256,
    NARROW_THREADS = 512,
    NARROW_ROWS = 16,
    NARROW_SHARED_BYTES = 1024,
    MOST_DEAD_RANGES = 4,
    // Kernels that give each warp an item of its own run this many warps a block.
    ITEM_WARPS = 8,

    ATTENTION_HEAD = 256,
    ATTENTION_ROTARY = 64,
    // An INT8 key is a byte a value, and then its scale in FP32 (portable/int8_keys.cuh).
    INT8_KEY_SCALE_AT = 256,
    ATTENTION_TILE_QUERIES = 128,
    ATTENTION_THREADS = 256,
    ATTENTION_SHARED_BYTES = 98328,
    SM90_ATTENTION_THREADS = 384,
    SM90_ATTENTION_KEYS = 80,
    SM90_ATTENTION_SHARED_BYTES = 229504,

    DELTA_MOST_GROUP = 4,
    DELTA_KEY_RECORD_BYTES = 32768,
    DELTA_HEAD_RECORD_BYTES = 10880,
    DELTA_PREPARE_THREADS = 256,
    DELTA_PREPARE_SHARED_BYTES = 50176,
    DELTA_SCAN_SHARED_BYTES = 87296,
    DELTA_FUSED_SHARED_BYTES = 77440,
    SM90_DELTA_SCAN_THREADS = 160,
    SM90_DELTA_SCAN_SHARED_BYTES = 208960,

    JOINT_HEAD = 64,
    JOINT_MOST_WIDTH = 8192,
    JOINT_POOL_COLUMNS = 128,
    JOINT_ROW_SHARED_BYTES = 4096,
    JOINT_LINEAR_FEATURES = 32,
    JOINT_LINEAR_ROWS = 16,
    JOINT_LINEAR_SHARED_BYTES = 16384,
    JOINT_TILE_QUERIES = 64,
    JOINT_ATTENTION_THREADS = 128,
    JOINT_ATTENTION_SHARED_BYTES = 49152,
    // How the joint head's kernels finish a row. All but the last leave FP32.
    JOINT_STORE = 0,
    JOINT_ADD = 1,
    JOINT_GELU = 2,
    JOINT_BF16 = 3,

    TOWER_PATCH = 16,
    TOWER_MOST_WIDTH = 1536,
    TOWER_NORM_SHARED_BYTES = 12288,
    // Attention reads an image's patches from slots, which come in groups. An image starts on a whole tile of keys.
    TOWER_GROUP_SLOTS = 64,
    TOWER_TILE_SLOTS = 128,
    TOWER_SLABS_SHARED_BYTES = 27648,
    TOWER_ATTENTION_THREADS = 128,
    TOWER_ATTENTION_SHARED_BYTES = 38912,
    SM90_TOWER_GROUPS = 3,
    SM90_TOWER_ATTENTION_THREADS = 512,
    SM90_TOWER_ATTENTION_SHARED_BYTES = 147584,

    MOST_EXPERTS = 512,
    // A warp has a lane for each, and one for the shared expert.
    MOST_CHOSEN = 31,
    EXPERTS_SHARED_BYTES = 16416,
    SM90_EXPERT_TILE_ROWS = 160,
    STEPPED_EXPERT_TILE_ROWS = 128,

    NO_RUN = -1,
    NO_SLOT = -1,
    // A row before the convolution is named by its row of the panel, or by one of these.
    ZERO_ROW = -1,
    // Row r of slot s is FIRST_SAVED_ROW - (4 s + r).
    FIRST_SAVED_ROW = -2,
};

typedef struct {
    POINTER(const byte) values;
    POINTER(const byte) block_scales;
    POINTER(byte) tiles;
    POINTER(float) feature_scales;
    float scale;
    int format;
    int rows;
    int inputs;
    // Row r becomes feature first_feature + r * feature_step.
    int first_feature;
    int feature_step;
    // Whether a tile's row is its feature, as tcgen05 wants, or the order of gemm.cuh.
    int in_order;
    // Whether the products of gate and up are to come out in the order of `shuffled_input` (portable/tiles.cuh).
    int shuffles_products;
} TileWeightsParams;

// Activations as a GEMM reads them.
typedef struct {
    POINTER(byte) codes;
    POINTER(float) row_scales;
    int encoding;
    int group_rows;
} Encoded;

// The first `bytes` of each of some weight tiles.
typedef struct {
    POINTER(const byte) first;
    int tiles;
    int stride;
    int bytes;
} Prefetch;

// Unless `bias` is null, the sums of BF16 weights become gain x sum + bias, and with `gelu` pass through GELU's tanh
// form.
typedef struct {
    POINTER(const float) bias;
    float gain;
    int gelu;
} Activation;

// Some of the rows that one expert gets. An unused tile has none.
typedef struct {
    int expert;
    int first_row;
    int end_row;
} ExpertTile;

typedef struct {
    POINTER(const byte) tiles;
    POINTER(const float) feature_scales;
    POINTER(const byte) activations;
    // Null unless the activations are quantized.
    POINTER(const float) row_scales;
    POINTER(byte) out;
    int rows;
    int inputs;
    int first_tile;
    int feature_tiles;
    // Values from one row of `out` to the next.
    int out_stride;
    int epilogue;
    // Tiles of rows that meet every weight before the next such band starts.
    int band_tiles;
    // Null but for a GEMM over experts, each of which has `feature_tiles` tiles. An unused tile ends the list.
    POINTER(const ExpertTile) expert_tiles;
    // Unless null, row r reads this row of the activations.
    POINTER(const int) sources;
    Activation activation;

    // The rest is for the stepped GEMMs.
    int row_tiles;
    // The groups of rows that those share. Any past the last row are there to make the tiles equal.
    int spread_groups;
    int stage_steps;
    // How many of `expert_tiles` are used.
    POINTER(const int) used_tiles;
    // Whether the weights stay in L2 like any other data, for blocks that come to them later.
    int keeps_weights;
    // Where EPILOGUE_GATED_CODES writes; the wide scales are [steps, terms, rows rounded up to 16, 4].
    Encoded gated;
    POINTER(bf16) wide_scales;
    Prefetch next;
    POINTER(unsigned) twin_memory;
} GemmParams;

// The driver's tensor map of a matrix, for atoms/sm90_tma.cuh.
typedef struct __attribute__((aligned(64))) {
    unsigned long long opaque[16];
} TensorMap;

// One launch covers `feature_tiles` tiles from `first_tile`, and the rows from `first_row` to `end_row`.
typedef struct {
    TensorMap out;
    // The activations, if they are BF16.
    TensorMap plain;
    // [slices - 1, rows, features]: where a launch with `split_k` leaves all but the first slice's results.
    TensorMap addends;
    POINTER(const byte) tiles;
    POINTER(const float) feature_scales;
    POINTER(const byte) activations;
    POINTER(const float) row_scales;
    Activation activation;
    int rows;
    int inputs;
    int first_tile;
    int feature_tiles;
    int first_row;
    int end_row;
    int epilogue;
    int band_tiles;
    // The inputs are summed in this many slices, each added to `out` in its turn. Over 1 only for EPILOGUE_ADD.
    int slices;
    // The rest are 0 or 1. With `split_k`, a tile's slices go to different blocks.
    int split_k;
    int paired;
    int beside_previous;
    int keeps_weights;
} Sm90GemmParams;

// Scratch memory that nothing will read before it is written again.
typedef struct {
    POINTER(byte) start;
    // The lines of 128 bytes that each block discards, one block's after another's.
    int lines;
} DeadRange;

typedef struct {
    POINTER(bf16) in;
    // [addend_count, rows, width]: what a GEMM has left to be added to `in`, in that order.
    POINTER(const bf16) addends;
    POINTER(const float) weight;
    POINTER(const bf16) gate;
    // The result; either `values` or the codes may be null.
    POINTER(bf16) values;
    Encoded encoded;
    // Unless null, RMSNorm leaves each row's 1 / rms here.
    POINTER(float) inverse_rms;
    // Unless null, `quantize` has a block for each of a mixture's slots, and this is the row that it writes. It reads
    // the same row or, unless `slots_a_row` is 0, the slot's row of the panel.
    POINTER(const int) places;
    int slots_a_row;
    // A block's stretch of each is dead once it has read its inputs. Empty ones come last.
    DeadRange dead[MOST_DEAD_RANGES];
    int addend_count;
    int rows;
    int width;
    int gate_stride;
    float epsilon;
} RowParams;

typedef struct {
    // [score_slices, score_stride, rows]: partial sums of the router's outputs.
    POINTER(const float) scores;
    // [rows, chosen + 1]
    POINTER(float) weights;
    // By slot.
    POINTER(int) places;
    // By place, its row of the panel.
    POINTER(int) sources;
    POINTER(ExpertTile) tiles;
    POINTER(int) used_tiles;
    // By place, and by row.
    POINTER(const bf16) outputs;
    POINTER(const bf16) shared_outputs;
    POINTER(bf16) residual;
    // Unless `shuffled` is null, the routing copies `normed` there for sm90/experts_gemm.cu.
    POINTER(const bf16) normed;
    POINTER(bf16) shuffled;
    int rows;
    int hidden;
    int experts;
    int chosen;
    int score_slices;
    int score_stride;
    // An expert's first place is a multiple of this.
    int group_rows;
    int tile_rows;
    int most_tiles;
} ExpertsParams;

typedef struct {
    POINTER(const bf16) from;
    POINTER(const int) rows;
    POINTER(bf16) to;
    int hidden;
} GatherParams;

typedef struct {
    POINTER(const bf16) rows;
    POINTER(const float) norm;
    POINTER(const float) head;
    POINTER(float) logits;
    int hidden;
    int codes;
    float epsilon;
} ReadoutParams;

typedef struct {
    int first;
    int count;
} JointRange;

typedef struct {
    JointRange queries;
    JointRange keys;
} JointTile;

// `in` is BF16 if `out` is.
typedef struct {
    POINTER(const byte) in;
    POINTER(const float) rms_weight;
    POINTER(const float) weight;
    POINTER(const float) bias;
    POINTER(byte) out;
    int width;
    int finish;
    float rms_epsilon;
    float epsilon;
} JointNormParams;

typedef struct {
    POINTER(const bf16) rows;
    POINTER(const JointRange) spans;
    POINTER(float) means;
    int width;
} JointPoolParams;

// Row r also gets the bias, and row table_rows[r] of the table. Either may be null.
typedef struct {
    POINTER(const byte) tiles;
    POINTER(const float) in;
    POINTER(const float) bias;
    POINTER(const float) table;
    POINTER(const int) table_rows;
    POINTER(byte) out;
    int rows;
    int inputs;
    int finish;
} JointLinearParams;

typedef struct {
    POINTER(const bf16) queries;
    POINTER(const bf16) keys_values;
    POINTER(const float) value_bias;
    POINTER(const JointTile) tiles;
    // [splits, rows, heads, 64], and for each head its largest score and the sum of its weights.
    POINTER(float) partials;
    POINTER(float) partial_scales;
    POINTER(float) mixed;
    int rows;
    int query_stride;
    int key_stride;
    int splits;
    int split_keys;
} JointAttentionParams;

typedef struct {
    POINTER(const float) options;
    POINTER(const float) fields;
    POINTER(const JointRange) own_options;
    POINTER(float) scores;
    POINTER(float) summaries;
    int width;
} JointSummaryParams;

// Option i belongs to field owners[i].
typedef struct {
    POINTER(const float) options;
    POINTER(const float) fields;
    POINTER(const int) owners;
    POINTER(const float) more;
    POINTER(const float) weight;
    POINTER(float) out;
    int count;
    int width;
    float scale;
    float gate;
    float bias;
} JointPairParams;

typedef struct {
    POINTER(const byte) bytes;
    POINTER(float) sink;
    int count;
} CeilingParams;

// Keys that lie together, from page first_row + layer x layer_rows on. Only the pool's differ from layer to layer.
// A query meets a list of runs. Where one segment's keys are several runs, all but the last are whole tiles of keys,
// so that the sums are those of a single run.
typedef struct {
    int first_row;
    int layer_rows;
    int rows;
    int next;
} KeyRun;

// The keys of one format that a tile's queries meet.
typedef struct {
    // NO_RUN if there are none.
    int first_run;
    // The run of the rows that the pass computes of the tile's own segment, if its mask is causal; or else NO_RUN.
    int causal_run;
    // How many of those rows come before that run.
    int causal_first_key;
} KeyList;

// A span's queries are numbered row * group + head, for the `group` heads that share a key head.
typedef struct {
    KeyList bf16_keys;
    KeyList int8_keys;
    // The span's first row: among those that the pass computes of its segment, in the pass and in the panel.
    int offset;
    int pass_row;
    int panel_row;
    int rows;
    int first_query;
} AttentionTile;

// A row's time, its row in an image and its column there. A head's rotary pairs take the three in turn.
typedef struct {
    int parts[3];
} Position;

typedef struct {
    POINTER(const bf16) projected;
    // The query norm in `attend`, the key norm in `store_keys`.
    POINTER(const float) norm;
    POINTER(const float) frequencies;
    POINTER(bf16) keys_values;
    POINTER(bf16) mixed;
    POINTER(const Position) positions;
    // For each row of the pass, whether its keys are INT8.
    POINTER(const int) has_int8_keys;
    POINTER(const KeyRun) runs;
    POINTER(const AttentionTile) tiles;
    int first_row;
    int rows;
    int layer;
    int query_heads;
    int key_heads;
    float epsilon;
} AttentionParams;

typedef struct {
    TensorMap keys_values;
    // The same matrix, in boxes of 16 bytes a row.
    TensorMap key_scales;
    AttentionParams attention;
} Sm90AttentionParams;

typedef struct {
    int panel_row;
    int rows;
    // The three rows before it, oldest first.
    int history[3];
} DeltaChunk;

// Chunks that one state runs through.
typedef struct {
    int first_chunk;
    int chunks;
    int slot_in;
    int slot_out;
    // The last three rows up to its end, which go to `slot_out`.
    int tail[3];
} DeltaSpan;

typedef struct {
    POINTER(const bf16) projected;
    // [gate_slices, gate_stride, rows]: partial sums of b and then a, before the row's `inverse_rms`.
    POINTER(const float) gates;
    POINTER(const float) inverse_rms;
    POINTER(const float) conv;
    POINTER(const float) decay_rate;
    POINTER(const float) dt_bias;
    POINTER(const DeltaChunk) chunks;
    POINTER(const DeltaSpan) spans;
    POINTER(byte) key_records;
    POINTER(byte) head_records;
    POINTER(byte) values;
    // A slot is named by its first page. A pack's is `layer_pages` further on than its name.
    POINTER(byte) pages;
    POINTER(bf16) mixed;
    int rows;
    int key_heads;
    int value_heads;
    int gate_slices;
    int gate_stride;
    int page_bytes;
    int first_pack_page;
    int layer_pages;
} DeltaParams;

// One image of a pass of the vision tower. Its size is in patches.
typedef struct {
    int first_row;
    int first_slot;
    int height;
    int width;
} TowerImage;

// The queries that one block of the tower's attention owns: some groups of one head of one image.
typedef struct {
    int image;
    int head;
    int first_query;
    int groups;
} TowerTile;

typedef struct {
    POINTER(const TowerImage) images;
    // RGB, one image after another.
    POINTER(const byte) pixels;
    // [side, side, width]
    POINTER(const float) position_table;
    POINTER(bf16) patches;
    POINTER(bf16) residual;
    int image_count;
    int side;
    int width;
    // Here and below, the values from one row of the residual's width to the next.
    int pitch;
} TowerPatchParams;

typedef struct {
    POINTER(const bf16) in;
    POINTER(const float) weight;
    POINTER(const float) bias;
    POINTER(bf16) out;
    int rows;
    int width;
    int pitch;
    float epsilon;
} TowerRowParams;

typedef struct {
    POINTER(const TowerImage) images;
    POINTER(const TowerTile) tiles;
    // [rows, stride], of which a row starts with [queries, keys, values][heads][head]
    POINTER(const bf16) projected;
    // A quarter of a head's width of them.
    POINTER(const float) frequencies;
    POINTER(byte) slabs;
    POINTER(bf16) mixed;
    int image_count;
    int heads;
    int slots;
    int stride;
    int pitch;
    float score_scale;
} TowerAttentionParams;
