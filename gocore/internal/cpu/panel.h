// panel is panelGo on two vectors of columns, and on as many of the panel's eight
// rows as there are registers for:
//
//	for r := range rows {
//		dst[r] = sum(weights[8*k+r] * src[k] for k in 0..depth)
//	}

#ifdef WIDE
#define ROWS(op) \
	op(0, V0, V1); op(1, V2, V3); op(2, V4, V5); op(3, V6, V7); \
	op(4, Z16, Z17); op(5, Z18, Z19); op(6, Z20, Z21); op(7, Z22, Z23)
#else
#define ROWS(op) op(0, V0, V1); op(1, V2, V3); op(2, V4, V5); op(3, V6, V7)
#endif

#define START(r, a, b) VXORPS a, a, a; VXORPS b, b, b
#define STEP(r, a, b) BROADCAST (r*SIZE)(AX), V10; MULADD V8, V10, a; MULADD V9, V10, b
#define END(r, a, b) VMOVUPS a, (DI); VMOVUPS b, BYTES(DI); ADDQ DX, DI

	MOVQ dst+0(FP), DI
	MOVQ weights+8(FP), AX
	MOVQ src+16(FP), SI
	MOVQ stride+24(FP), DX
	MOVQ depth+32(FP), CX
	ROWS(START)

step:
	VMOVUPS (SI), V8
	VMOVUPS BYTES(SI), V9
	ROWS(STEP)
	ADDQ    DX, SI
	ADDQ    $(8*SIZE), AX
	DECQ    CX
	JNZ     step
	ROWS(END)
	VZEROUPPER
	RET
