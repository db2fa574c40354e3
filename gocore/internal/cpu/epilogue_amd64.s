#include "textflag.h"
#include "go_asm.h"

// The offsets in finish[float32]; go_asm.h leaves generic types out.
#define F_DST 0
#define F_SRC 24
#define F_WIDTH 32
#define F_BIAS 48
#define F_RESIDUAL 72
#define F_MASK 96
#define F_FACTOR 120
#define F_SCALE 124
#define F_RELU 128
#define F_THRESHOLD 132
#define F_START 136
#define F_SALT 140

// lanes holds 0 to 15.
DATA lanes<>+0(SB)/8, $0x0706050403020100
DATA lanes<>+8(SB)/8, $0x0F0E0D0C0B0A0908
GLOBL lanes<>(SB), RODATA|NOPTR, $16

// laneBits holds 1, 2, 4 and so on to 128.
DATA laneBits<>+0(SB)/8, $0x8040201008040201
GLOBL laneBits<>(SB), RODATA|NOPTR, $8

#define SPLAT(value, x, v) MOVL $value, DX; VMOVD DX, x; VPBROADCASTD x, v

#define LOAD_FINISH \
	MOVQ F_DST(AX), DI; MOVQ F_SRC(AX), SI; MOVQ F_WIDTH(AX), R9; \
	MOVQ F_BIAS(AX), R10; MOVQ F_RESIDUAL(AX), R11; MOVQ F_MASK(AX), R12; \
	XORQ BX, BX

#define LOAD_GATE \
	MOVQ dst_base+0(FP), DI; MOVQ src_base+24(FP), SI; MOVQ src_len+32(FP), R9; \
	MOVQ total_base+48(FP), R10; MOVQ mask_base+72(FP), R12; XORQ BX, BX

// finish512 is finishGo:
//
//	x := src + factor*bias + residual
//	mask = !(relu && x <= 0) && draw(start + column*drawStep, salt) >= threshold
//	dst = x*scale where mask, else 0
TEXT ·finish512(SB), NOSPLIT, $0-8
	MOVQ         f+0(FP), AX
	LOAD_FINISH
	VBROADCASTSS F_FACTOR(AX), Z4
	VBROADCASTSS F_SCALE(AX), Z5
	VPBROADCASTD F_THRESHOLD(AX), Z6
	VPBROADCASTD F_SALT(AX), Z7
	SPLAT(const_drawMix1, X8, Z8)
	SPLAT(const_drawMix2, X9, Z9)
	SPLAT(const_drawStep, X10, Z10)
	VPMOVZXBD    lanes<>(SB), Z11
	VPMULLD      Z10, Z11, Z11
	VPADDD.BCST  F_START(AX), Z11, Z11
	VPSLLD       $4, Z10, Z10
	VXORPS       Z12, Z12, Z12
	KXNORW       K1, K1, K1

vector:
	CMPQ  R9, $16
	JGE   load
	MOVQ  R9, CX
	MOVL  $1, DX
	SHLL  CX, DX
	DECL  DX
	KMOVW DX, K1

load:
	VMOVUPS.Z   (SI)(BX*4), K1, Z0
	TESTQ       R10, R10
	JEQ         residual
	VFMADD231PS (R10)(BX*4), Z4, K1, Z0

residual:
	TESTQ  R11, R11
	JEQ    relu
	VADDPS (R11)(BX*4), Z0, K1, Z0

relu:
	KMOVW  K1, K2
	CMPB   F_RELU(AX), $0
	JEQ    dropout
	VCMPPS $6, Z12, Z0, K1, K2 // not less or equal: a NaN stays

dropout:
	CMPL       F_THRESHOLD(AX), $0
	JEQ        store
	VPSRLD     $16, Z11, Z1
	VPXORD     Z11, Z1, Z1
	VPMULLD    Z8, Z1, Z1
	VPSRLD     $15, Z1, Z2
	VPTERNLOGD $0x96, Z7, Z2, Z1
	VPMULLD    Z9, Z1, Z1
	VPSRLD     $1, Z1, Z1
	VPCMPUD    $5, Z6, Z1, K2, K2
	VPADDD     Z10, Z11, Z11

store:
	VMULPS.Z Z5, Z0, K2, Z0
	VMOVUPS  Z0, K1, (DI)(BX*4)
	TESTQ    R12, R12
	JEQ      next
	KMOVW    K2, (R12)
	ADDQ     $2, R12

next:
	ADDQ $16, BX
	SUBQ $16, R9
	JGT  vector
	VZEROUPPER
	RET

// finish256 is finish512 for AVX2.
TEXT ·finish256(SB), NOSPLIT, $0-8
	MOVQ         f+0(FP), AX
	LOAD_FINISH
	VBROADCASTSS F_FACTOR(AX), Y4
	VBROADCASTSS F_SCALE(AX), Y5
	VPBROADCASTD F_THRESHOLD(AX), Y6
	VPBROADCASTD F_SALT(AX), Y7
	SPLAT(const_drawMix1, X8, Y8)
	SPLAT(const_drawMix2, X9, Y9)
	SPLAT(const_drawStep, X10, Y10)
	VPMOVZXBD    lanes<>(SB), Y13
	VPMULLD      Y10, Y13, Y11
	VPBROADCASTD F_START(AX), Y1
	VPADDD       Y1, Y11, Y11
	VPSLLD       $3, Y10, Y10
	VXORPS       Y12, Y12, Y12
	VPCMPEQD     Y14, Y14, Y14

vector:
	CMPQ         R9, $8
	JGE          load
	VMOVD        R9, X14
	VPBROADCASTD X14, Y14
	VPCMPGTD     Y13, Y14, Y14

load:
	VMASKMOVPS  (SI)(BX*4), Y14, Y0
	TESTQ       R10, R10
	JEQ         residual
	VMASKMOVPS  (R10)(BX*4), Y14, Y1
	VFMADD231PS Y1, Y4, Y0

residual:
	TESTQ      R11, R11
	JEQ        relu
	VMASKMOVPS (R11)(BX*4), Y14, Y1
	VADDPS     Y1, Y0, Y0

relu:
	VMOVAPS Y14, Y3
	CMPB    F_RELU(AX), $0
	JEQ     dropout
	VCMPPS  $6, Y12, Y0, Y1
	VANDPS  Y1, Y3, Y3

dropout:
	CMPL     F_THRESHOLD(AX), $0
	JEQ      store
	VPSRLD   $16, Y11, Y1
	VPXOR    Y11, Y1, Y1
	VPMULLD  Y8, Y1, Y1
	VPSRLD   $15, Y1, Y2
	VPXOR    Y2, Y1, Y1
	VPXOR    Y7, Y1, Y1
	VPMULLD  Y9, Y1, Y1
	VPSRLD   $1, Y1, Y1
	VPCMPGTD Y1, Y6, Y1
	VPANDN   Y3, Y1, Y3
	VPADDD   Y10, Y11, Y11

store:
	VMULPS     Y5, Y0, Y0
	VANDPS     Y3, Y0, Y0
	VMASKMOVPS Y0, Y14, (DI)(BX*4)
	TESTQ      R12, R12
	JEQ        next
	VMOVMSKPS  Y3, DX
	TESTQ      $8, BX
	JNE        high
	MOVW       DX, (R12)
	JMP        next

high:
	MOVB DX, 1(R12)
	ADDQ $2, R12

next:
	ADDQ $8, BX
	SUBQ $8, R9
	JGT  vector
	VZEROUPPER
	RET

// gate512 is gateGo:
//
//	dst = scale*src where mask, else 0
//	total += factor*dst
TEXT ·gate512(SB), NOSPLIT, $0-104
	LOAD_GATE
	VBROADCASTSS scale+96(FP), Z5
	VBROADCASTSS factor+100(FP), Z4
	KXNORW       K1, K1, K1

vector:
	CMPQ  R9, $16
	JGE   load
	MOVQ  R9, CX
	MOVL  $1, DX
	SHLL  CX, DX
	DECL  DX
	KMOVW DX, K1

load:
	KMOVW       (R12), K2
	KANDW       K1, K2, K2
	VMULPS.Z    (SI)(BX*4), Z5, K2, Z0
	VMOVUPS     Z0, K1, (DI)(BX*4)
	VFMADD213PS (R10)(BX*4), Z4, Z0
	VMOVUPS     Z0, (R10)(BX*4)
	ADDQ        $2, R12
	ADDQ        $16, BX
	SUBQ        $16, R9
	JGT         vector
	VZEROUPPER
	RET

// gate256 is gate512 for AVX2.
TEXT ·gate256(SB), NOSPLIT, $0-104
	LOAD_GATE
	VBROADCASTSS scale+96(FP), Y5
	VBROADCASTSS factor+100(FP), Y4
	VPMOVZXBD    lanes<>(SB), Y13
	VPMOVZXBD    laneBits<>(SB), Y12
	VPCMPEQD     Y14, Y14, Y14

vector:
	CMPQ         R9, $8
	JGE          load
	VMOVD        R9, X14
	VPBROADCASTD X14, Y14
	VPCMPGTD     Y13, Y14, Y14

load:
	VPBROADCASTB (R12), Y3
	VPAND        Y12, Y3, Y3
	VPCMPEQD     Y12, Y3, Y3
	VMASKMOVPS   (SI)(BX*4), Y14, Y0
	VMULPS       Y5, Y0, Y0
	VANDPS       Y3, Y0, Y0
	VMASKMOVPS   Y0, Y14, (DI)(BX*4)
	VFMADD213PS  (R10)(BX*4), Y4, Y0
	VMOVUPS      Y0, (R10)(BX*4)
	INCQ         R12
	ADDQ         $8, BX
	SUBQ         $8, R9
	JGT          vector
	VZEROUPPER
	RET
