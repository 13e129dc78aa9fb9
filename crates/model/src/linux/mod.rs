//! The Linux platform: contexts, map references, helpers, kfuncs and its additional instructions.

mod arenas;
mod arguments;
mod context;
mod dynptrs;
mod features;
mod helpers;
mod loops;
mod map_helpers;
mod objects;
mod packets;
mod state;

pub use context::{ContextLayout, SCALAR_FIELDS};
pub use features::required_features;
pub use helpers::{LinuxHelper, ReturnKind};

pub(crate) use arenas::cast_address;
pub(crate) use context::{initialize_context, load_context_field, store_context_field};
pub(crate) use helpers::{call_helper, call_kfunc};
pub(crate) use loops::{execute_may_goto, exit_function};
pub(crate) use objects::{get_code_address, load_object};
pub(crate) use packets::execute_packet_load;
pub(crate) use state::LinuxState;
