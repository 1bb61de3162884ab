// Code generated from internal/abi, which has the comments. DO NOT EDIT.
#ifndef GENERATED_PLAN_GLSL
#define GENERATED_PLAN_GLSL

struct Item {
    uint row;
    uint tokens;
    int position;
    int table;
    int begin;
    int end;
    int partial;
    uint splits;
    uint sequence;
    uint query;
    int treeStart;
};
Item unpackItem(ivec4 quads[3]) { return Item(quads[0].x, quads[0].y, quads[0].z, quads[0].w, quads[1].x, quads[1].y, quads[1].z, quads[1].w, quads[2].x, quads[2].y, quads[2].z); }
#define READ_ITEM(QUADS, INDEX) unpackItem(ivec4[3](QUADS[3 * (INDEX) + 0], QUADS[3 * (INDEX) + 1], QUADS[3 * (INDEX) + 2]))

const int NO_TREE = 2147483647;

struct Node {
    int position;
    int enter;
    int leave;
};
Node unpackNode(ivec4 quads[1]) { return Node(quads[0].x, quads[0].y, quads[0].z); }
#define READ_NODE(QUADS, INDEX) unpackNode(ivec4[1](QUADS[1 * (INDEX) + 0]))

#endif
