package spirv_test

import (
	"context"
	"fmt"
	"log"

	"github.com/vkattn/vkattn/spirv"
)

func ExampleCompile() {
	const source = `#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint WIDTH = 64;
layout(binding = 0) buffer Values { float values[]; };
layout(push_constant) uniform Push { uint count; float factor; };

void main() {
    if (gl_GlobalInvocationID.x < count) values[gl_GlobalInvocationID.x] *= factor;
}`
	m, err := spirv.Compile(context.Background(), "scale", []byte(source), spirv.CompileOptions{})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%+v\n%+v\n%v\n", m.Bindings(), m.Push(), m.WorkgroupSize(nil))
	// Output:
	// [{Index:0 Names:[Values] Read:true Write:true Texels:false}]
	// [{Name:count Offset:0 Kind:uint} {Name:factor Offset:4 Kind:float}]
	// [64 1 1]
}
