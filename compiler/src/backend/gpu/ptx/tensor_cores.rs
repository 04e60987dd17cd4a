//! PTX for the tensor cores: loads of fragments, and the products of a warp and of a warpgroup.

use sparsec_dialects::{
    CHUNK_BYTES, GpuLoadMatricesOp, GpuMmaOp, GpuWarpgroupMmaOp, OpData, Scalar, SharedTile, Value,
};

use super::{MmaMetadata, PtxWriter, RegisterClass, put};

/// The bytes in a row of one panel of a [`SharedTile`], and in the eight rows after which its swizzle repeats.
const PANEL_ROW_BYTES: i64 = SharedTile::PANEL_CHUNKS * CHUNK_BYTES;
pub const SWIZZLE_BYTES: i64 = 8 * PANEL_ROW_BYTES;

/// The bytes of the right factor's depth that one instruction takes.
fn step_bytes(is_two_of_four: bool) -> i64 {
    if is_two_of_four { 64 } else { 32 }
}

/// The suffix of the sums' type, and that of the factors'.
fn type_names(element: Scalar) -> [String; 2] {
    if element == Scalar::I8 { ["s32".into(), "s8".into()] } else { ["f32".into(), element.to_string()] }
}

impl PtxWriter<'_> {
    /// All the registers of `values`, as a vector operand.
    fn register_list(&self, values: &[Value]) -> String {
        let registers = Vec::from_iter(values.iter().flat_map(|&value| &self.values[value]).map(String::as_str));
        format!("{{{}}}", registers.join(", "))
    }

    pub(super) fn load_matrices(&mut self, op: &OpData) {
        let GpuLoadMatricesOp { buffer, index, is_transposed } = op.cast();
        self.allocate_registers(&op.results);
        let (count, location) = (self.kernel.ty(op.results[0]).lanes(), self.location(buffer, index, 0));
        let (transposition, registers) = (if is_transposed { ".trans" } else { "" }, self.register_list(&op.results));
        put!(self, "ldmatrix.sync.aligned.m8n8.x{count}{transposition}.shared.b16 {registers}, {location}");
    }

    pub(super) fn mma(&mut self, op: &OpData) {
        let GpuMmaOp { left, right, top, bottom, metadata, element } = op.cast();
        self.allocate_registers(&op.results);
        let (depth, [sum, factor]) = (step_bytes(metadata.is_some()) / element.bytes() as i64, type_names(element));
        let operands =
            [&op.results[..], &[left], &[right], &[top, bottom]].map(|values| self.register_list(values)).join(", ");
        let form = match (metadata, self.mma_metadata) {
            (None, _) => "",
            (_, MmaMetadata::Unordered) => ".sp",
            (_, MmaMetadata::Ordered) => ".sp::ordered_metadata",
        };
        let selection = metadata.map_or(String::new(), |metadata| format!(", {}, 0", self.scalar(metadata)));
        put!(self, "mma{form}.sync.aligned.m16n8k{depth}.row.col.{sum}.{factor}.{factor}.{sum} {operands}{selection}");
    }

    /// Writes a `wgmma` for each step, which all add to the result's registers.
    ///
    /// The right factor is given by a *descriptor*. Its fields count in chunks: the address in bits 0 to 13, the
    /// distance between panels from bit 16, and that between groups of eight rows from bit 32. Bit 62 selects the
    /// swizzle.
    pub(super) fn warpgroup_mma(&mut self, op: &OpData) {
        let GpuWarpgroupMmaOp {
            buffer,
            index,
            left,
            metadata,
            sums,
            element,
            steps,
            is_two_of_four,
            is_right_transposed,
        } = op.cast();
        let (columns, step_bytes) = (4 * sums.len() as i64, step_bytes(is_two_of_four));
        let (depth, [sum, factor]) = (step_bytes / element.bytes() as i64, type_names(element));
        self.allocate_registers(&op.results);
        self.parallel_copy(&op.results, sums);
        let address = self.compute(RegisterClass::B64, "mad.lo.s64", &[&self.scalar(index), "4", &self.scalar(buffer)]);
        let address = self.compute(RegisterClass::B64, "bfe.u64", &[&address, "4", "14"]);
        let adds = self.compute(RegisterClass::Predicate, "setp.eq.u32", &["0", "0"]);
        let panel_bytes = PANEL_ROW_BYTES * if is_right_transposed { columns } else { depth * steps as i64 };
        let fields = (panel_bytes / CHUNK_BYTES) << 16 | (SWIZZLE_BYTES / CHUNK_BYTES) << 32 | 1 << 62;
        let descriptors = Vec::from_iter((0..steps as i64).map(|step| {
            let skipped = match is_right_transposed {
                true => step * step_bytes / PANEL_ROW_BYTES * panel_bytes + step * step_bytes % PANEL_ROW_BYTES,
                false => step * depth * PANEL_ROW_BYTES,
            };
            self.compute(RegisterClass::B64, "add.s64", &[&address, &(fields + skipped / CHUNK_BYTES).to_string()])
        }));
        let (form, totals) = (if is_two_of_four { ".sp" } else { "" }, self.register_list(&op.results));
        // Floats take a sign for each factor, and a flag that says that the right one's rows run along its columns.
        let options =
            if element == Scalar::I8 { String::new() } else { format!(", 1, 1, {}", u8::from(!is_right_transposed)) };
        put!(self, "wgmma.fence.sync.aligned");
        for (step, descriptor) in descriptors.iter().enumerate() {
            let selection = metadata.get(step).map_or(String::new(), |&word| format!(", {}, 0", self.scalar(word)));
            let operands = format!(
                "{totals}, {}, {descriptor}{selection}, {adds}{options}",
                self.register_list(&left[step..=step])
            );
            put!(self, "wgmma.mma_async{form}.sync.aligned.m64n{columns}k{depth}.{sum}.{factor}.{factor} {operands}");
        }
        put!(self, "wgmma.commit_group.sync.aligned");
    }

    pub(super) fn await_product(&mut self, op: &OpData) {
        put!(self, "wgmma.wait_group.sync.aligned 0");
        for (&result, &sum) in op.results.iter().zip(&op.operands) {
            self.values[result] = self.values[sum].clone();
        }
    }
}
