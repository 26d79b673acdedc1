//! Generated from kernels-ptx/params.h by tests/params.rs.
#![allow(dead_code, non_camel_case_types)]

pub const PORTABLE_SHARED_LIMIT: _bindgen_ty_1 = 101376;
pub const FORMAT_BF16: _bindgen_ty_1 = 0;
pub const FORMAT_FP8: _bindgen_ty_1 = 1;
pub const FORMAT_NVFP4: _bindgen_ty_1 = 2;
pub const ENCODING_BF16: _bindgen_ty_1 = 0;
pub const ENCODING_E4M3: _bindgen_ty_1 = 1;
pub const ENCODING_NVFP4: _bindgen_ty_1 = 2;
pub const ENCODING_NVFP4_TWICE: _bindgen_ty_1 = 3;
pub const ENCODING_SM90_E4M3: _bindgen_ty_1 = 4;
pub const EPILOGUE_STORE: _bindgen_ty_1 = 0;
pub const EPILOGUE_GATED: _bindgen_ty_1 = 1;
pub const EPILOGUE_ADD: _bindgen_ty_1 = 2;
pub const EPILOGUE_PARTIALS: _bindgen_ty_1 = 3;
pub const EPILOGUE_GATED_CODES: _bindgen_ty_1 = 4;
pub const TILE_FEATURES: _bindgen_ty_1 = 128;
pub const GEMM_TILE_THREADS: _bindgen_ty_1 = 128;
pub const GEMM_STAGE_INPUTS: _bindgen_ty_1 = 64;
pub const GEMM_SHARED_BYTES: _bindgen_ty_1 = 98304;
pub const SM90_GEMM_THREADS: _bindgen_ty_1 = 384;
pub const SM90_GEMM_STAGE_BYTES: _bindgen_ty_1 = 128;
pub const SM90_SMALL_TILE_ROWS: _bindgen_ty_1 = 144;
pub const SM90_MOST_SLICES: _bindgen_ty_1 = 4;
pub const SM90_GEMM_SHARED_BYTES: _bindgen_ty_1 = 232448;
pub const SM90_SMALL_GEMM_SHARED_BYTES: _bindgen_ty_1 = 229376;
pub const SM121_GEMM_THREADS: _bindgen_ty_1 = 384;
pub const SM121_GEMM_SHARED_BYTES: _bindgen_ty_1 = 101376;
pub const SM121_WARP_ROWS: _bindgen_ty_1 = 144;
pub const SM100_GEMM_THREADS: _bindgen_ty_1 = 192;
pub const SM100_GEMM_SHARED_BYTES: _bindgen_ty_1 = 232448;
pub const SM100_TWIN_BLOCK_BYTES: _bindgen_ty_1 = 262144;
pub const BARRIER_BYTES: _bindgen_ty_1 = 320;
pub const CODE_STAGING_BYTES: _bindgen_ty_1 = 3840;
pub const MOST_STAGES: _bindgen_ty_1 = 16;
pub const PREFETCH_BYTES: _bindgen_ty_1 = 8192;
pub const CEILING_THREADS: _bindgen_ty_1 = 512;
pub const CEILING_MMAS: _bindgen_ty_1 = 16;
pub const SM90_CEILING_SHARED_BYTES: _bindgen_ty_1 = 16384;
pub const ROW_VALUES_PER_THREAD: _bindgen_ty_1 = 24;
pub const ROW_MOST_THREADS: _bindgen_ty_1 = 1024;
pub const ROW_SHARED_BYTES: _bindgen_ty_1 = 256;
pub const NARROW_THREADS: _bindgen_ty_1 = 512;
pub const NARROW_ROWS: _bindgen_ty_1 = 16;
pub const NARROW_SHARED_BYTES: _bindgen_ty_1 = 1024;
pub const MOST_DEAD_RANGES: _bindgen_ty_1 = 4;
pub const ITEM_WARPS: _bindgen_ty_1 = 8;
pub const ATTENTION_HEAD: _bindgen_ty_1 = 256;
pub const ATTENTION_ROTARY: _bindgen_ty_1 = 64;
pub const INT8_KEY_SCALE_AT: _bindgen_ty_1 = 256;
pub const ATTENTION_TILE_QUERIES: _bindgen_ty_1 = 128;
pub const ATTENTION_THREADS: _bindgen_ty_1 = 256;
pub const ATTENTION_SHARED_BYTES: _bindgen_ty_1 = 98328;
pub const SM90_ATTENTION_THREADS: _bindgen_ty_1 = 384;
pub const SM90_ATTENTION_KEYS: _bindgen_ty_1 = 80;
pub const SM90_ATTENTION_SHARED_BYTES: _bindgen_ty_1 = 229504;
pub const DELTA_MOST_GROUP: _bindgen_ty_1 = 4;
pub const DELTA_KEY_RECORD_BYTES: _bindgen_ty_1 = 32768;
pub const DELTA_HEAD_RECORD_BYTES: _bindgen_ty_1 = 10880;
pub const DELTA_PREPARE_THREADS: _bindgen_ty_1 = 256;
pub const DELTA_PREPARE_SHARED_BYTES: _bindgen_ty_1 = 50176;
pub const DELTA_SCAN_SHARED_BYTES: _bindgen_ty_1 = 87296;
pub const DELTA_FUSED_SHARED_BYTES: _bindgen_ty_1 = 77440;
pub const SM90_DELTA_SCAN_THREADS: _bindgen_ty_1 = 160;
pub const SM90_DELTA_SCAN_SHARED_BYTES: _bindgen_ty_1 = 208960;
pub const JOINT_HEAD: _bindgen_ty_1 = 64;
pub const JOINT_MOST_WIDTH: _bindgen_ty_1 = 8192;
pub const JOINT_POOL_COLUMNS: _bindgen_ty_1 = 128;
pub const JOINT_ROW_SHARED_BYTES: _bindgen_ty_1 = 4096;
pub const JOINT_LINEAR_FEATURES: _bindgen_ty_1 = 32;
pub const JOINT_LINEAR_ROWS: _bindgen_ty_1 = 16;
pub const JOINT_LINEAR_SHARED_BYTES: _bindgen_ty_1 = 16384;
pub const JOINT_TILE_QUERIES: _bindgen_ty_1 = 64;
pub const JOINT_ATTENTION_THREADS: _bindgen_ty_1 = 128;
pub const JOINT_ATTENTION_SHARED_BYTES: _bindgen_ty_1 = 49152;
pub const JOINT_STORE: _bindgen_ty_1 = 0;
pub const JOINT_ADD: _bindgen_ty_1 = 1;
pub const JOINT_GELU: _bindgen_ty_1 = 2;
pub const JOINT_BF16: _bindgen_ty_1 = 3;
pub const TOWER_PATCH: _bindgen_ty_1 = 16;
pub const TOWER_MOST_WIDTH: _bindgen_ty_1 = 1536;
pub const TOWER_NORM_SHARED_BYTES: _bindgen_ty_1 = 12288;
pub const TOWER_GROUP_SLOTS: _bindgen_ty_1 = 64;
pub const TOWER_TILE_SLOTS: _bindgen_ty_1 = 128;
pub const TOWER_SLABS_SHARED_BYTES: _bindgen_ty_1 = 27648;
pub const TOWER_ATTENTION_THREADS: _bindgen_ty_1 = 128;
pub const TOWER_ATTENTION_SHARED_BYTES: _bindgen_ty_1 = 38912;
pub const SM90_TOWER_GROUPS: _bindgen_ty_1 = 3;
pub const SM90_TOWER_ATTENTION_THREADS: _bindgen_ty_1 = 512;
pub const SM90_TOWER_ATTENTION_SHARED_BYTES: _bindgen_ty_1 = 147584;
pub const MOST_EXPERTS: _bindgen_ty_1 = 512;
pub const MOST_CHOSEN: _bindgen_ty_1 = 31;
pub const EXPERTS_SHARED_BYTES: _bindgen_ty_1 = 16416;
pub const SM90_EXPERT_TILE_ROWS: _bindgen_ty_1 = 160;
pub const STEPPED_EXPERT_TILE_ROWS: _bindgen_ty_1 = 128;
pub const NO_RUN: _bindgen_ty_1 = -1;
pub const NO_SLOT: _bindgen_ty_1 = -1;
pub const ZERO_ROW: _bindgen_ty_1 = -1;
pub const FIRST_SAVED_ROW: _bindgen_ty_1 = -2;
pub type _bindgen_ty_1 = ::std::os::raw::c_int;
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct TileWeightsParams {
    pub values: ::std::os::raw::c_ulonglong,
    pub block_scales: ::std::os::raw::c_ulonglong,
    pub tiles: ::std::os::raw::c_ulonglong,
    pub feature_scales: ::std::os::raw::c_ulonglong,
    pub scale: f32,
    pub format: ::std::os::raw::c_int,
    pub rows: ::std::os::raw::c_int,
    pub inputs: ::std::os::raw::c_int,
    pub first_feature: ::std::os::raw::c_int,
    pub feature_step: ::std::os::raw::c_int,
    pub in_order: ::std::os::raw::c_int,
    pub shuffles_products: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct Encoded {
    pub codes: ::std::os::raw::c_ulonglong,
    pub row_scales: ::std::os::raw::c_ulonglong,
    pub encoding: ::std::os::raw::c_int,
    pub group_rows: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct Prefetch {
    pub first: ::std::os::raw::c_ulonglong,
    pub tiles: ::std::os::raw::c_int,
    pub stride: ::std::os::raw::c_int,
    pub bytes: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct Activation {
    pub bias: ::std::os::raw::c_ulonglong,
    pub gain: f32,
    pub gelu: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ExpertTile {
    pub expert: ::std::os::raw::c_int,
    pub first_row: ::std::os::raw::c_int,
    pub end_row: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct GemmParams {
    pub tiles: ::std::os::raw::c_ulonglong,
    pub feature_scales: ::std::os::raw::c_ulonglong,
    pub activations: ::std::os::raw::c_ulonglong,
    pub row_scales: ::std::os::raw::c_ulonglong,
    pub out: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_int,
    pub inputs: ::std::os::raw::c_int,
    pub first_tile: ::std::os::raw::c_int,
    pub feature_tiles: ::std::os::raw::c_int,
    pub out_stride: ::std::os::raw::c_int,
    pub epilogue: ::std::os::raw::c_int,
    pub band_tiles: ::std::os::raw::c_int,
    pub expert_tiles: ::std::os::raw::c_ulonglong,
    pub sources: ::std::os::raw::c_ulonglong,
    pub activation: Activation,
    pub row_tiles: ::std::os::raw::c_int,
    pub spread_groups: ::std::os::raw::c_int,
    pub stage_steps: ::std::os::raw::c_int,
    pub used_tiles: ::std::os::raw::c_ulonglong,
    pub keeps_weights: ::std::os::raw::c_int,
    pub gated: Encoded,
    pub wide_scales: ::std::os::raw::c_ulonglong,
    pub next: Prefetch,
    pub twin_memory: ::std::os::raw::c_ulonglong,
}
#[repr(C)]
#[repr(align(64))]
#[derive(Debug, Copy, Clone)]
pub struct TensorMap {
    pub opaque: [::std::os::raw::c_ulonglong; 16usize],
}
#[repr(C)]
#[repr(align(64))]
#[derive(Debug, Copy, Clone)]
pub struct Sm90GemmParams {
    pub out: TensorMap,
    pub plain: TensorMap,
    pub addends: TensorMap,
    pub tiles: ::std::os::raw::c_ulonglong,
    pub feature_scales: ::std::os::raw::c_ulonglong,
    pub activations: ::std::os::raw::c_ulonglong,
    pub row_scales: ::std::os::raw::c_ulonglong,
    pub activation: Activation,
    pub rows: ::std::os::raw::c_int,
    pub inputs: ::std::os::raw::c_int,
    pub first_tile: ::std::os::raw::c_int,
    pub feature_tiles: ::std::os::raw::c_int,
    pub first_row: ::std::os::raw::c_int,
    pub end_row: ::std::os::raw::c_int,
    pub epilogue: ::std::os::raw::c_int,
    pub band_tiles: ::std::os::raw::c_int,
    pub slices: ::std::os::raw::c_int,
    pub split_k: ::std::os::raw::c_int,
    pub paired: ::std::os::raw::c_int,
    pub beside_previous: ::std::os::raw::c_int,
    pub keeps_weights: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct DeadRange {
    pub start: ::std::os::raw::c_ulonglong,
    pub lines: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct RowParams {
    pub in_: ::std::os::raw::c_ulonglong,
    pub addends: ::std::os::raw::c_ulonglong,
    pub weight: ::std::os::raw::c_ulonglong,
    pub gate: ::std::os::raw::c_ulonglong,
    pub values: ::std::os::raw::c_ulonglong,
    pub encoded: Encoded,
    pub inverse_rms: ::std::os::raw::c_ulonglong,
    pub places: ::std::os::raw::c_ulonglong,
    pub slots_a_row: ::std::os::raw::c_int,
    pub dead: [DeadRange; 4usize],
    pub addend_count: ::std::os::raw::c_int,
    pub rows: ::std::os::raw::c_int,
    pub width: ::std::os::raw::c_int,
    pub gate_stride: ::std::os::raw::c_int,
    pub epsilon: f32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ExpertsParams {
    pub scores: ::std::os::raw::c_ulonglong,
    pub weights: ::std::os::raw::c_ulonglong,
    pub places: ::std::os::raw::c_ulonglong,
    pub sources: ::std::os::raw::c_ulonglong,
    pub tiles: ::std::os::raw::c_ulonglong,
    pub used_tiles: ::std::os::raw::c_ulonglong,
    pub outputs: ::std::os::raw::c_ulonglong,
    pub shared_outputs: ::std::os::raw::c_ulonglong,
    pub residual: ::std::os::raw::c_ulonglong,
    pub normed: ::std::os::raw::c_ulonglong,
    pub shuffled: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_int,
    pub hidden: ::std::os::raw::c_int,
    pub experts: ::std::os::raw::c_int,
    pub chosen: ::std::os::raw::c_int,
    pub score_slices: ::std::os::raw::c_int,
    pub score_stride: ::std::os::raw::c_int,
    pub group_rows: ::std::os::raw::c_int,
    pub tile_rows: ::std::os::raw::c_int,
    pub most_tiles: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct GatherParams {
    pub from: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_ulonglong,
    pub to: ::std::os::raw::c_ulonglong,
    pub hidden: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct ReadoutParams {
    pub rows: ::std::os::raw::c_ulonglong,
    pub norm: ::std::os::raw::c_ulonglong,
    pub head: ::std::os::raw::c_ulonglong,
    pub logits: ::std::os::raw::c_ulonglong,
    pub hidden: ::std::os::raw::c_int,
    pub codes: ::std::os::raw::c_int,
    pub epsilon: f32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct JointRange {
    pub first: ::std::os::raw::c_int,
    pub count: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct JointTile {
    pub queries: JointRange,
    pub keys: JointRange,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct JointNormParams {
    pub in_: ::std::os::raw::c_ulonglong,
    pub rms_weight: ::std::os::raw::c_ulonglong,
    pub weight: ::std::os::raw::c_ulonglong,
    pub bias: ::std::os::raw::c_ulonglong,
    pub out: ::std::os::raw::c_ulonglong,
    pub width: ::std::os::raw::c_int,
    pub finish: ::std::os::raw::c_int,
    pub rms_epsilon: f32,
    pub epsilon: f32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct JointPoolParams {
    pub rows: ::std::os::raw::c_ulonglong,
    pub spans: ::std::os::raw::c_ulonglong,
    pub means: ::std::os::raw::c_ulonglong,
    pub width: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct JointLinearParams {
    pub tiles: ::std::os::raw::c_ulonglong,
    pub in_: ::std::os::raw::c_ulonglong,
    pub bias: ::std::os::raw::c_ulonglong,
    pub table: ::std::os::raw::c_ulonglong,
    pub table_rows: ::std::os::raw::c_ulonglong,
    pub out: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_int,
    pub inputs: ::std::os::raw::c_int,
    pub finish: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct JointAttentionParams {
    pub queries: ::std::os::raw::c_ulonglong,
    pub keys_values: ::std::os::raw::c_ulonglong,
    pub value_bias: ::std::os::raw::c_ulonglong,
    pub tiles: ::std::os::raw::c_ulonglong,
    pub partials: ::std::os::raw::c_ulonglong,
    pub partial_scales: ::std::os::raw::c_ulonglong,
    pub mixed: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_int,
    pub query_stride: ::std::os::raw::c_int,
    pub key_stride: ::std::os::raw::c_int,
    pub splits: ::std::os::raw::c_int,
    pub split_keys: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct JointSummaryParams {
    pub options: ::std::os::raw::c_ulonglong,
    pub fields: ::std::os::raw::c_ulonglong,
    pub own_options: ::std::os::raw::c_ulonglong,
    pub scores: ::std::os::raw::c_ulonglong,
    pub summaries: ::std::os::raw::c_ulonglong,
    pub width: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct JointPairParams {
    pub options: ::std::os::raw::c_ulonglong,
    pub fields: ::std::os::raw::c_ulonglong,
    pub owners: ::std::os::raw::c_ulonglong,
    pub more: ::std::os::raw::c_ulonglong,
    pub weight: ::std::os::raw::c_ulonglong,
    pub out: ::std::os::raw::c_ulonglong,
    pub count: ::std::os::raw::c_int,
    pub width: ::std::os::raw::c_int,
    pub scale: f32,
    pub gate: f32,
    pub bias: f32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct CeilingParams {
    pub bytes: ::std::os::raw::c_ulonglong,
    pub sink: ::std::os::raw::c_ulonglong,
    pub count: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct KeyRun {
    pub first_row: ::std::os::raw::c_int,
    pub layer_rows: ::std::os::raw::c_int,
    pub rows: ::std::os::raw::c_int,
    pub next: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct KeyList {
    pub first_run: ::std::os::raw::c_int,
    pub causal_run: ::std::os::raw::c_int,
    pub causal_first_key: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct AttentionTile {
    pub bf16_keys: KeyList,
    pub int8_keys: KeyList,
    pub offset: ::std::os::raw::c_int,
    pub pass_row: ::std::os::raw::c_int,
    pub panel_row: ::std::os::raw::c_int,
    pub rows: ::std::os::raw::c_int,
    pub first_query: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct Position {
    pub parts: [::std::os::raw::c_int; 3usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct AttentionParams {
    pub projected: ::std::os::raw::c_ulonglong,
    pub norm: ::std::os::raw::c_ulonglong,
    pub frequencies: ::std::os::raw::c_ulonglong,
    pub keys_values: ::std::os::raw::c_ulonglong,
    pub mixed: ::std::os::raw::c_ulonglong,
    pub positions: ::std::os::raw::c_ulonglong,
    pub has_int8_keys: ::std::os::raw::c_ulonglong,
    pub runs: ::std::os::raw::c_ulonglong,
    pub tiles: ::std::os::raw::c_ulonglong,
    pub first_row: ::std::os::raw::c_int,
    pub rows: ::std::os::raw::c_int,
    pub layer: ::std::os::raw::c_int,
    pub query_heads: ::std::os::raw::c_int,
    pub key_heads: ::std::os::raw::c_int,
    pub epsilon: f32,
}
#[repr(C)]
#[repr(align(64))]
#[derive(Debug, Copy, Clone)]
pub struct Sm90AttentionParams {
    pub keys_values: TensorMap,
    pub key_scales: TensorMap,
    pub attention: AttentionParams,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct DeltaChunk {
    pub panel_row: ::std::os::raw::c_int,
    pub rows: ::std::os::raw::c_int,
    pub history: [::std::os::raw::c_int; 3usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct DeltaSpan {
    pub first_chunk: ::std::os::raw::c_int,
    pub chunks: ::std::os::raw::c_int,
    pub slot_in: ::std::os::raw::c_int,
    pub slot_out: ::std::os::raw::c_int,
    pub tail: [::std::os::raw::c_int; 3usize],
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct DeltaParams {
    pub projected: ::std::os::raw::c_ulonglong,
    pub gates: ::std::os::raw::c_ulonglong,
    pub inverse_rms: ::std::os::raw::c_ulonglong,
    pub conv: ::std::os::raw::c_ulonglong,
    pub decay_rate: ::std::os::raw::c_ulonglong,
    pub dt_bias: ::std::os::raw::c_ulonglong,
    pub chunks: ::std::os::raw::c_ulonglong,
    pub spans: ::std::os::raw::c_ulonglong,
    pub key_records: ::std::os::raw::c_ulonglong,
    pub head_records: ::std::os::raw::c_ulonglong,
    pub values: ::std::os::raw::c_ulonglong,
    pub pages: ::std::os::raw::c_ulonglong,
    pub mixed: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_int,
    pub key_heads: ::std::os::raw::c_int,
    pub value_heads: ::std::os::raw::c_int,
    pub gate_slices: ::std::os::raw::c_int,
    pub gate_stride: ::std::os::raw::c_int,
    pub page_bytes: ::std::os::raw::c_int,
    pub first_pack_page: ::std::os::raw::c_int,
    pub layer_pages: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct TowerImage {
    pub first_row: ::std::os::raw::c_int,
    pub first_slot: ::std::os::raw::c_int,
    pub height: ::std::os::raw::c_int,
    pub width: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone, bytemuck :: Pod, bytemuck :: Zeroable)]
pub struct TowerTile {
    pub image: ::std::os::raw::c_int,
    pub head: ::std::os::raw::c_int,
    pub first_query: ::std::os::raw::c_int,
    pub groups: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct TowerPatchParams {
    pub images: ::std::os::raw::c_ulonglong,
    pub pixels: ::std::os::raw::c_ulonglong,
    pub position_table: ::std::os::raw::c_ulonglong,
    pub patches: ::std::os::raw::c_ulonglong,
    pub residual: ::std::os::raw::c_ulonglong,
    pub image_count: ::std::os::raw::c_int,
    pub side: ::std::os::raw::c_int,
    pub width: ::std::os::raw::c_int,
    pub pitch: ::std::os::raw::c_int,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct TowerRowParams {
    pub in_: ::std::os::raw::c_ulonglong,
    pub weight: ::std::os::raw::c_ulonglong,
    pub bias: ::std::os::raw::c_ulonglong,
    pub out: ::std::os::raw::c_ulonglong,
    pub rows: ::std::os::raw::c_int,
    pub width: ::std::os::raw::c_int,
    pub pitch: ::std::os::raw::c_int,
    pub epsilon: f32,
}
#[repr(C)]
#[derive(Debug, Default, Copy, Clone)]
pub struct TowerAttentionParams {
    pub images: ::std::os::raw::c_ulonglong,
    pub tiles: ::std::os::raw::c_ulonglong,
    pub projected: ::std::os::raw::c_ulonglong,
    pub frequencies: ::std::os::raw::c_ulonglong,
    pub slabs: ::std::os::raw::c_ulonglong,
    pub mixed: ::std::os::raw::c_ulonglong,
    pub image_count: ::std::os::raw::c_int,
    pub heads: ::std::os::raw::c_int,
    pub slots: ::std::os::raw::c_int,
    pub stride: ::std::os::raw::c_int,
    pub pitch: ::std::os::raw::c_int,
    pub score_scale: f32,
}
