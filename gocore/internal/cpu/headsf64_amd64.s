#include "textflag.h"
#include "go_asm.h"
#include "f64.h"
#include "vector256.h"

#define TIMES VMULPD
#define MOVE_ONE VMOVSD
#define MULADD_ONE VFMADD231SD
#define FOUR_LANES

// FOLD4 stores the sums of the lanes of Y0 to Y3.
#define FOLD4(to) \
	VHADDPD Y1, Y0, Y0; VHADDPD Y3, Y2, Y2; VPERM2F128 $0x21, Y2, Y0, Y1; \
	VBLENDPD $12, Y2, Y0, Y0; VADDPD Y1, Y0, Y0; VMOVUPD Y0, to

TEXT ·headSumF64(SB), NOSPLIT, $0-8
#include "headsum.h"

TEXT ·headDotsF64(SB), NOSPLIT, $0-8
#include "headdots.h"

TEXT ·pairSumF64(SB), NOSPLIT, $0-8
#include "pairsum.h"

TEXT ·raiseF64(SB), NOSPLIT, $0-33
#include "raise.h"

TEXT ·equalF64(SB), NOSPLIT, $0-40
#include "equal.h"
