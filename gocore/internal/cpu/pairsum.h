// pairSum is pairSumGo:
//
//	for k := range entries {
//		out[targets[k]] += factors[k] * x[sources[k]]
//	}
//
// AX args, SI k, R8 and R9 its rows of x and of out, R10 and R11 those of a later entry, CX a place
// in the rows, R12 their bytes, R13 the bytes in whole vectors.

// PAIR puts the rows of the entry that is so many bytes further on in the lists into two registers.
#define PAIR(further, from, to) \
	MOVL further(BX)(SI*4), from; IMULQ R14, from; ADDQ pairArgs_x(AX), from; \
	MOVL further(DX)(SI*4), to; IMULQ R14, to; ADDQ pairArgs_out(AX), to

	MOVQ args+0(FP), AX
	MOVQ pairArgs_sources(AX), BX
	MOVQ pairArgs_targets(AX), DX
	MOVQ pairArgs_factors(AX), DI
	MOVQ pairArgs_stride(AX), R14
	MOVQ pairArgs_bytes(AX), R12
	MOVQ R12, R13
	ANDQ $-32, R13
	XORQ SI, SI

entry:
	PAIR(0, R8, R9)
	PAIR((4*const_pairsAhead), R10, R11)
	BROADCAST (DI)(SI*SIZE), Y8
	XORQ      CX, CX
	JMP       whole

vector:
	PREFETCHT0 (R10)(CX*1)
	PREFETCHT0 (R11)(CX*1)
	VMOVUPS    (R9)(CX*1), Y0
	MULADD     (R8)(CX*1), Y8, Y0
	VMOVUPS    Y0, (R9)(CX*1)
	ADDQ       $32, CX

whole:
	CMPQ CX, R13
	JLT  vector
	JMP  rest

element:
	MOVE_ONE   (R9)(CX*1), X0
	MULADD_ONE (R8)(CX*1), X8, X0
	MOVE_ONE   X0, (R9)(CX*1)
	ADDQ       $SIZE, CX

rest:
	CMPQ CX, R12
	JLT  element
	INCQ SI
	CMPQ SI, pairArgs_entries(AX)
	JLT  entry
	VZEROUPPER
	RET
