//! Attribute names that several passes use.

pub const ARG_DEVICE: &str = "tf.device";
pub const COLOCATION: &str = "_class";
pub const COMPILATION_STATUS: &str = "_tpu_compilation_status";
pub const COMPILE_DEVICE_TYPE: &str = "_xla_compile_device_type";
pub const DEVICE: &str = "device";
pub const DEVICES: &str = "tf.devices";
pub const DYNAMIC_ARGS: &str = "_dynamic_arg_index";
/// Tells the runtime which ops take part in a broadcast.
pub const ICI_WEIGHT_DISTRIBUTION: &str = "_ici_weight_distribution_mlir_bridge_marker";
pub const INPUT_SHARDINGS: &str = "input_sharding_configuration";
pub const MIRRORED_VARIABLES: &str = "_mirrored_variable_indices";
pub const MUST_COMPILE: &str = "_XlaMustCompile";
pub const NUM_CORES_PER_REPLICA: &str = "num_cores_per_replica";
pub const OPERAND_SEGMENTS: &str = "operandSegmentSizes";
pub const OUTPUT_SHARDINGS: &str = "output_sharding_configuration";
pub const OUTSIDE_COMPILATION: &str = "_xla_outside_compilation";
pub const REPLICATION_INFO: &str = "_replication_info";
pub const SAME_DATA: &str = "mhlo.is_same_data_across_replicas";
pub const TOPOLOGY: &str = "topology";
pub const TPU_REPLICATE: &str = "_tpu_replicate";
pub const USE_SPMD: &str = "use_spmd_for_xla_partitioning";
pub const VERSIONS: &str = "tf.versions";
pub const XLA_SHARDING: &str = "_XlaSharding";
/// Where given, the newer form of [`XLA_SHARDING`].
pub const XLA_SHARDING_V2: &str = "_XlaShardingV2";

/// The strings that a partitioned call needs. A call that a pass makes leaves them empty.
pub const CALL_OPTIONS: [&str; 3] = ["config", "config_proto", "executor_type"];

/// Whether the attribute says where an op runs and what it belongs to, rather than what it computes.
pub fn is_placement(name: &str) -> bool {
    name.starts_with('_') || name == DEVICE
}
