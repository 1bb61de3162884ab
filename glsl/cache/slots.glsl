// slots.glsl: the kernels that move tokens in and out of a store work on
// vectors, one for each token and head, and reach one piece of the pool a
// dispatch. Reference: move in internal/kvstore.
#ifndef SLOTS_GLSL
#define SLOTS_GLSL

#include "cache/store.glsl"

layout(constant_id = 43) const bool KEYS_ONLY = false; // gather and scatter leave the values alone

layout(binding = 0) restrict readonly buffer Slots { int slots[]; };

// SLOT_PARAMETERS opens the push constants of each such kernel.
#define SLOT_PARAMETERS \
    uint tokens;        \
    uint slotSkip;      \
    uint firstBlock;    \
    uint pieceBlocks;   \
    uint keySkip;       \
    uint valueSkip;

// DEFINE_FIND_PLACE follows the push constants. findPlace returns false for a
// vector past the end, for slot -1, and for a slot in another piece.
#define DEFINE_FIND_PLACE                                                         \
    bool findPlace(uint vector, out uint token, out Place at) {                   \
        token = min(vector / KV_HEADS, tokens - 1);                               \
        int slot = slots[slotSkip + token];                                       \
        at = Place(uint(slot) / BLOCK_SIZE - firstBlock, vector % KV_HEADS, uint(slot) % BLOCK_SIZE); \
        return vector < tokens * KV_HEADS && slot >= 0 && at.block < pieceBlocks; \
    }

#endif
