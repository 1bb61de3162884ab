// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_POOLS_GLSL
#define GENERATED_POOLS_GLSL

const int ABSENT = -1;
const int SPLIT_GRAIN = 32;
const uint LOT_ATOMS = 512;

struct Entry {
    int keys;
    int fresh;
    int queries;
    int highest;
    uint freshRow;
    uint freshRows;
};
Entry unpackEntry(ivec4 quads[2]) { return Entry(quads[0].x, quads[0].y, quads[0].z, quads[0].w, quads[1].x, quads[1].y); }
#define READ_ENTRY(QUADS, INDEX) unpackEntry(ivec4[2](QUADS[2 * (INDEX) + 0], QUADS[2 * (INDEX) + 1]))

struct Span {
    uint row;
    int begin;
    int end;
};
Span unpackSpan(ivec4 quads[1]) { return Span(quads[0].x, quads[0].y, quads[0].z); }
#define READ_SPAN(QUADS, INDEX) unpackSpan(ivec4[1](QUADS[1 * (INDEX) + 0]))
#define WRITE_SPAN(QUADS, INDEX, VALUE) (QUADS[1 * (INDEX) + 0] = ivec4(VALUE.row, VALUE.begin, VALUE.end, 0))

#define WRITE_ITEM(QUADS, INDEX, VALUE) (QUADS[3 * (INDEX) + 0] = ivec4(VALUE.row, VALUE.tokens, VALUE.position, VALUE.table), QUADS[3 * (INDEX) + 1] = ivec4(VALUE.begin, VALUE.end, VALUE.partial, VALUE.splits), QUADS[3 * (INDEX) + 2] = ivec4(VALUE.sequence, VALUE.query, VALUE.treeStart, 0))

struct Launch {
    uint first;
    uint items;
};

struct Turn {
    uint sequence;
    int offset;
};

#endif
