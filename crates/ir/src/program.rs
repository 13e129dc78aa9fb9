//! The IR data structures, and editing operations that keep label positions up to date.

use bpfdiff_isa::{AluOp, Dialect, Insn, Reg, Width};
use bpfdiff_testcase::{Environment, VmConfig};

/// Maximum capacity in nodes that a reused buffer keeps, except for the entry function's. Otherwise
/// every buffer would eventually grow to the size of the longest function.
const MAX_RETAINED_NODES: usize = 256;

/// A jump target. It marks the start of a basic block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Label(pub(crate) u32);

impl Label {
    /// Returns the code position that denotes the label in a program's environment.
    pub fn index(self) -> u32 {
        self.0
    }
}

/// Identifies a function of a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FunctionId(pub(crate) u32);

impl FunctionId {
    /// The function in which execution starts.
    pub const ENTRY: Self = Self(0);
}

/// The position of a node in a [`Program`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    /// The function that contains the node.
    pub function: FunctionId,
    /// The index of the node in that function.
    pub index: u32,
}

/// An element of a function. A basic block extends from one label or jump to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Node {
    /// Binds the label to this position. It lowers to nothing.
    Label(Label),
    /// An instruction that is lowered unchanged.
    Insn(Insn),
    /// A jump or a local call, with its target.
    Jump(Insn, Label),
    /// A conditional jump that guards a pointer, with its target. It lowers to nothing, until
    /// repair turns it into a [`Node::Jump`].
    OmittedCheck(Insn, Label),
    /// A load, a store or an atomic operation, with the minimum and the maximum offset at which it
    /// is in bounds.
    Access(Insn, i16, i16),
    /// Adds a variable to a pointer.
    Index {
        /// The pointer, which receives the sum.
        pointer: Reg,
        /// The variable byte offset.
        index: Reg,
        /// Accesses through `pointer` are in bounds if `index` has no bits outside this mask.
        mask: i32,
    },
    /// Sets a register to a constant, with the shortest sequence that the dialect supports.
    Constant(Reg, u64),
    /// Sets a register to the address of a label plus a byte offset.
    CodeAddress(Reg, Label, i32),
    /// A number of copies of an instruction, whose only purpose is to lengthen a jump.
    Padding(Insn, u32),
    /// Marks the following nodes as part of the function body. It lowers to nothing.
    BodyStart,
    /// Marks the following nodes as part of a prologue or an epilogue. It lowers to nothing.
    BodyEnd,
    /// A deleted node. It lowers to nothing, and keeps the sites of the other nodes valid.
    Removed,
}

impl Node {
    /// Returns the instruction of a `Node::Insn`, `Node::Jump`, `Node::Access` or `Node::Index`.
    #[inline]
    pub fn insn(&self) -> Option<Insn> {
        match *self {
            Self::Insn(insn) | Self::Jump(insn, _) | Self::Access(insn, ..) => Some(insn),
            Self::Index { pointer, index, .. } => {
                Some(Insn::alu_reg(AluOp::Add, Width::W64, pointer, index))
            }
            _ => None,
        }
    }
}

/// A program in IR form, with its inputs.
#[derive(Clone, Debug)]
pub struct Program {
    /// The dialect to which the program is lowered.
    pub dialect: Dialect,
    /// The configuration of the virtual machine.
    pub settings: VmConfig,
    /// See [`Case::memory`](bpfdiff_testcase::Case::memory).
    pub memory: Vec<u8>,
    /// The program type, packet and maps. Its code positions are label indices.
    pub environment: Environment,
    /// See [`Case::saves_registers`](bpfdiff_testcase::Case::saves_registers).
    pub saves_registers: bool,
    /// Whether the functions after the entry function are laid out in reverse order, so that nested
    /// calls have negative offsets.
    pub reverse_layout: bool,
    /// The nodes of each function. Elements from `function_count` on are buffers for reuse.
    functions: Vec<Vec<Node>>,
    function_count: usize,
    /// The position of each label, or `None` if it is not bound.
    labels: Vec<Option<Site>>,
}

impl Program {
    /// Creates a program in `dialect` with an empty entry function.
    pub fn new(dialect: Dialect) -> Self {
        Self {
            dialect,
            settings: VmConfig::for_dialect(dialect),
            memory: Vec::new(),
            environment: Environment::default(),
            saves_registers: false,
            reverse_layout: false,
            functions: vec![Vec::new()],
            function_count: 1,
            labels: Vec::new(),
        }
    }

    /// Removes all nodes, labels and functions except the empty entry function. The inputs and the
    /// allocations are kept.
    pub fn clear(&mut self) {
        self.function_count = 0;
        self.labels.clear();
        self.add_function();
    }

    /// Copies `other` into `self`, reusing the existing allocations.
    pub fn copy_from(&mut self, other: &Self) {
        self.dialect = other.dialect;
        self.settings = other.settings;
        self.saves_registers = other.saves_registers;
        self.reverse_layout = other.reverse_layout;
        self.memory.clone_from(&other.memory);
        self.environment.copy_from(&other.environment);
        self.labels.clone_from(&other.labels);
        self.function_count = 0;
        for nodes in &other.functions[..other.function_count] {
            let function = self.add_function();
            self.functions[function.0 as usize].clone_from(nodes);
        }
    }

    /// Appends an empty function, and returns its id.
    pub fn add_function(&mut self) -> FunctionId {
        match self.functions.get_mut(self.function_count) {
            Some(buffer) if self.function_count == 0 => buffer.clear(),
            Some(buffer) => {
                buffer.clear();
                buffer.shrink_to(MAX_RETAINED_NODES);
            }
            None => self.functions.push(Vec::new()),
        }
        self.function_count += 1;
        FunctionId(self.function_count as u32 - 1)
    }

    /// Creates an unbound label. Adding a [`Node::Label`] binds it.
    #[inline]
    pub fn new_label(&mut self) -> Label {
        self.labels.push(None);
        Label(self.labels.len() as u32 - 1)
    }

    /// Appends `node` to `function`.
    #[inline]
    pub fn push(&mut self, function: FunctionId, node: Node) {
        let nodes = &mut self.functions[function.0 as usize];
        if let Node::Label(label) = node {
            self.labels[label.0 as usize] = Some(Site { function, index: nodes.len() as u32 });
        }
        nodes.push(node);
    }

    /// Inserts `new_nodes` directly before the node at `site`, and thus after any label that
    /// precedes that node.
    pub fn insert(&mut self, site: Site, new_nodes: &[Node]) {
        let nodes = &mut self.functions[site.function.0 as usize];
        nodes.splice(site.index as usize..site.index as usize, new_nodes.iter().copied());
        for (node, index) in nodes[site.index as usize..].iter().zip(site.index..) {
            if let Node::Label(label) = node {
                self.labels[label.0 as usize] = Some(Site { index, ..site });
            }
        }
    }

    /// Replaces the node at `site` with `node`. Neither may be a label.
    pub fn replace(&mut self, site: Site, node: Node) {
        self.functions[site.function.0 as usize][site.index as usize] = node;
    }

    /// Removes and returns all nodes of `function`. Its labels can be bound again.
    pub fn take_nodes(&mut self, function: FunctionId) -> Vec<Node> {
        std::mem::take(&mut self.functions[function.0 as usize])
    }

    /// Returns the node at `site`.
    ///
    /// # Panics
    ///
    /// Panics if `site` is out of range.
    pub fn node(&self, site: Site) -> Node {
        self.nodes(site.function)[site.index as usize]
    }

    /// Returns the nodes of `function`.
    #[inline]
    pub fn nodes(&self, function: FunctionId) -> &[Node] {
        &self.functions[function.0 as usize]
    }

    /// Returns the functions in layout order, starting with the entry function.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> + use<> {
        let count = self.function_count as u32;
        let is_reversed = self.reverse_layout;
        (0..count)
            .map(move |index| FunctionId(if is_reversed { (count - index) % count } else { index }))
    }

    /// Returns the nodes of the function of `site` that precede it.
    pub(crate) fn get_preceding_nodes(&self, site: Site) -> &[Node] {
        &self.nodes(site.function)[..site.index as usize]
    }

    pub(crate) fn label_count(&self) -> usize {
        self.labels.len()
    }

    /// Returns the position of `label`, or `None` if it is not bound.
    #[inline]
    pub(crate) fn find_label(&self, label: Label) -> Option<Site> {
        self.labels.get(label.0 as usize).copied().flatten()
    }
}
