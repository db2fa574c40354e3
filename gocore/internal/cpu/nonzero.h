// nonzero is nonzeroGo on whole words:
//
//	for c, x := range row {
//		bit(c) = x != 0
//	}

	MOVQ   bits+0(FP), DI
	MOVQ   row+8(FP), SI
	MOVQ   words+16(FP), R9
	VXORPS V0, V0, V0

word:
	PREFETCHT0 2048(SI)
	XORL       AX, AX
	XORL       CX, CX

vector:
	NONZERO((SI), DX)
	SHLL CX, DX
	ORL  DX, AX
	ADDQ $BYTES, SI
	ADDL $(BYTES/SIZE), CX
	CMPL CX, $16
	JLT  vector
	MOVW AX, (DI)
	ADDQ $2, DI
	DECQ R9
	JNZ  word
	VZEROUPPER
	RET
