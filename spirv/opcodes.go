package spirv

// Numbers from the SPIR-V specification, chapters 2.3 and 3.

const (
	magic       = 0x07230203
	headerWords = 5
	wordBytes   = 4

	loopControlUnroll = 1
)

const (
	opUndef                 = 1
	opName                  = 5
	opMemberName            = 6
	opEntryPoint            = 15
	opExecutionMode         = 16
	opCapability            = 17
	opTypeBool              = 20
	opTypeInt               = 21
	opTypeFloat             = 22
	opTypeVector            = 23
	opTypeMatrix            = 24
	opTypeImage             = 25
	opTypeArray             = 28
	opTypeRuntimeArray      = 29
	opTypeStruct            = 30
	opTypePointer           = 32
	opTypeForwardPointer    = 39
	opConstantTrue          = 41
	opConstantFalse         = 42
	opConstant              = 43
	opConstantComposite     = 44
	opConstantNull          = 46
	opSpecConstantTrue      = 48
	opSpecConstantFalse     = 49
	opSpecConstant          = 50
	opSpecConstantComposite = 51
	opSpecConstantOp        = 52
	opFunction              = 54
	opFunctionEnd           = 56
	opFunctionCall          = 57
	opVariable              = 59
	opDecorate              = 71
	opMemberDecorate        = 72
	opLoopMerge             = 246
	opExecutionModeID       = 331
)

// The operations of constant expressions.
const (
	opVectorShuffle        = 79
	opCompositeExtract     = 81
	opUConvert             = 113
	opSConvert             = 114
	opSNegate              = 126
	opIAdd                 = 128
	opISub                 = 130
	opIMul                 = 132
	opUDiv                 = 134
	opSDiv                 = 135
	opUMod                 = 137
	opSRem                 = 138
	opSMod                 = 139
	opLogicalEqual         = 164
	opLogicalNotEqual      = 165
	opLogicalOr            = 166
	opLogicalAnd           = 167
	opLogicalNot           = 168
	opSelect               = 169
	opIEqual               = 170
	opINotEqual            = 171
	opUGreaterThan         = 172
	opSGreaterThan         = 173
	opUGreaterThanEqual    = 174
	opSGreaterThanEqual    = 175
	opULessThan            = 176
	opSLessThan            = 177
	opULessThanEqual       = 178
	opSLessThanEqual       = 179
	opShiftRightLogical    = 194
	opShiftRightArithmetic = 195
	opShiftLeftLogical     = 196
	opBitwiseOr            = 197
	opBitwiseXor           = 198
	opBitwiseAnd           = 199
	opNot                  = 200
)

const (
	decorationSpecID        = 1
	decorationBufferBlock   = 3
	decorationArrayStride   = 6
	decorationBuiltIn       = 11
	decorationNonWritable   = 24
	decorationNonReadable   = 25
	decorationBinding       = 33
	decorationDescriptorSet = 34
	decorationOffset        = 35
)

const (
	storageUniformConstant = 0
	storageUniform         = 2
	storageWorkgroup       = 4
	storagePushConstant    = 9
	storageBuffer          = 12
)

const (
	modelCompute         = 5
	modeLocalSize        = 17
	modeLocalSizeID      = 38
	builtInWorkgroupSize = 25
)

// leastOperands returns how many operands an instruction must have before the parser indexes it.
func leastOperands(op uint32) int {
	switch op {
	case opCapability, opTypeBool, opTypeStruct:
		return 1
	case opUndef, opName, opExecutionMode, opExecutionModeID, opTypeFloat, opTypeRuntimeArray,
		opTypeForwardPointer, opConstantTrue, opConstantFalse, opConstantComposite, opConstantNull,
		opSpecConstantTrue, opSpecConstantFalse, opSpecConstantComposite, opDecorate:
		return 2
	case opMemberName, opEntryPoint, opTypeInt, opTypeVector, opTypeMatrix, opTypeArray, opTypePointer,
		opConstant, opSpecConstant, opVariable, opMemberDecorate, opFunctionCall:
		return 3
	case opSpecConstantOp, opFunction:
		return 4
	case opTypeImage:
		return 8
	}
	return 0
}
