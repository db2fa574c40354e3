// The instructions that depend on the precision: float64.

#define SIZE 8
#define BROADCAST VBROADCASTSD
#define MULADD VFMADD231PD
#define ADD VADDPD
#define COMPARE VCMPPD
#define SIGNS VMOVMSKPD

// STORE_TOTAL stores the sum of X0's lanes.
#define STORE_TOTAL(to) VHADDPD X0, X0, X0; VMOVSD X0, to
