//! The names of the preflight checks, by which a run can allow what one finds.

use crate::manifest::reader::Item;

macro_rules! checks {
    ($($check:ident = $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
        pub enum Check { $($check,)* }

        impl Check {
            const ALL: &[Check] = &[$(Self::$check,)*];
            pub const NAMES: &[&str] = &[$($name,)*];
        }
    };
}

checks! {
    UnknownKey = "unknown-key",
    WrongType = "wrong-type",
    WrongChoice = "wrong-choice",
    UnknownModel = "unknown-model",
    ModelClash = "model-clash",
    VariableClash = "variable-clash",
    UnexpandedVariable = "unexpanded-variable",
    MissingModule = "missing-module",
    MissingConfig = "missing-config",
    Mesh = "mesh",
    Batch = "batch",
    ClusterCapacity = "cluster-capacity",
    ImageHardware = "image-hardware",
    ImagePlatform = "image-platform",
    Glibc = "glibc",
    UnmountedPath = "unmounted-path",
    ReadOnlyPath = "read-only-path",
    SharedOutput = "shared-output",
    JaxVersions = "jax-versions",
    RepeatedFlag = "repeated-flag",
    MisplacedFlag = "misplaced-flag",
    LiteralToken = "literal-token",
    ModuleClash = "module-clash",
    MissingRequirement = "missing-requirement",
    TokenizerType = "tokenizer-type",
    CheckpointFit = "checkpoint-fit",
    Memory = "memory",
    Trace = "trace",
    Unchecked = "unchecked",
}

impl Check {
    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }

    pub(super) fn read(item: Item<'_>) -> Option<Self> {
        let name = item.choice(Self::NAMES)?;
        Self::ALL.iter().copied().find(|check| check.name() == name)
    }
}
