// dots is dotsGo:
//
//	for k, r := range cols {
//		out[k] = sum(a * b[r])
//	}

	MOVQ  out+0(FP), DI
	MOVQ  a+8(FP), AX
	MOVQ  b+16(FP), R11
	MOVQ  bytes+24(FP), R12
	MOVQ  cols_base+32(FP), SI
	MOVQ  cols_len+40(FP), R9
	MOVQ  R12, CX
	SET_TAIL
	IMULQ $BYTES, BX
	LOAD_TAIL((AX)(BX*1), V8)

entry:
	MOVL  (SI), DX
	IMULQ R12, DX
	ADDQ  R11, DX
	VXORPS V0, V0, V0
	XORQ  CX, CX
	JMP   check

vector:
	VMOVUPS (AX)(CX*1), V1
	MULADD  (DX)(CX*1), V1, V0
	ADDQ    $BYTES, CX

check:
	CMPQ   CX, BX
	JLT    vector
	LOAD_TAIL((DX)(BX*1), V1)
	MULADD V1, V8, V0
	FOLD
	STORE_TOTAL((DI))
	ADDQ   $SIZE, DI
	ADDQ   $4, SI
	DECQ   R9
	JNZ    entry
	VZEROUPPER
	RET
