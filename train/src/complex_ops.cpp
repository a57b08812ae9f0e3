// What in this layer takes complex tensors. `PULLBACK_OP` refuses them for the rest, by name.

#include "pullback/engine/internal/op_notes.h"

namespace pullback {

PULLBACK_OP_NOTES(("Conv1d", "Conv2d", "Conv3d", "ConvTranspose1d", "ConvTranspose2d", "ConvTranspose3d",
                   "clip_grad_norm", "parameters_to_vector", "vector_to_parameters", "pad_sequence", "functional_call",
                   "save_npy", "toDLPack", "toDLPackVersioned", "toDLPackVersionedReadOnly", "constant",
                   "kaiming_uniform", "kaiming_normal", "xavier_uniform", "xavier_normal"),
                  .traits = kTakesComplex);

}  // namespace pullback
