#include "adapter/core/guarded_memory.hpp"

#include <ucontext.h>

#include <csignal>
#include <mutex>

#include "base/bytes.hpp"

// The routines are leaves that leave the stack alone, so the handler can resume any at
// urnic_guarded_fault, which ends the guarded code and returns false.
// One word comes first, because every ordered store ends with one.
// AMD's `rep movsb` is 3 to 15 times slower if the target's place in its page is a little past the
// source's, as it is behind a packet's headers. So up to 512 bytes past, copies take the loop.
asm(R"(
  .pushsection .text
  .p2align 5
  .globl urnic_guarded_copy, urnic_guarded_compare_swap, urnic_guarded_fault
  .hidden urnic_guarded_copy, urnic_guarded_compare_swap, urnic_guarded_fault
  .globl urnic_guarded_fold_512, urnic_guarded_fold_256
  .hidden urnic_guarded_fold_512, urnic_guarded_fold_256
  .type urnic_guarded_fold_512, %function
  .type urnic_guarded_fold_256, %function
  .type urnic_guarded_copy, %function
  .type urnic_guarded_compare_swap, %function
)"
#if defined(__x86_64__)
    R"(
urnic_guarded_copy:
  cmp $8, %rdx
  jne 6f
  mov (%rsi), %rax
  mov %rax, (%rdi)
  mov $1, %eax
  ret
6:cmp $64, %rdx
  jb 1f
  cmp $512, %rdx
  jae 5f
0:movups (%rsi), %xmm0
  movups 16(%rsi), %xmm1
  movups 32(%rsi), %xmm2
  movups 48(%rsi), %xmm3
  movups %xmm0, (%rdi)
  movups %xmm1, 16(%rdi)
  movups %xmm2, 32(%rdi)
  movups %xmm3, 48(%rdi)
  add $64, %rsi
  add $64, %rdi
  sub $64, %rdx
  cmp $64, %rdx
  jae 0b
1:test $32, %dl
  jz 7f
  movups (%rsi), %xmm0
  movups 16(%rsi), %xmm1
  movups %xmm0, (%rdi)
  movups %xmm1, 16(%rdi)
  add $32, %rsi
  add $32, %rdi
7:test $16, %dl
  jz 2f
  movups (%rsi), %xmm0
  movups %xmm0, (%rdi)
  add $16, %rsi
  add $16, %rdi
2:test $8, %dl
  jz 8f
  mov (%rsi), %rax
  mov %rax, (%rdi)
  add $8, %rsi
  add $8, %rdi
8:test $7, %dl
  jz 4f
  test $4, %dl
  jz 3f
  mov (%rsi), %eax
  mov %eax, (%rdi)
  add $4, %rsi
  add $4, %rdi
3:test $2, %dl
  jz 9f
  movzwl (%rsi), %eax
  mov %ax, (%rdi)
  add $2, %rsi
  add $2, %rdi
9:test $1, %dl
  jz 4f
  movzbl (%rsi), %eax
  mov %al, (%rdi)
  jmp 4f
5:lea -1(%rdi), %eax
  sub %esi, %eax
  test $3584, %eax
  jz 0b
  mov %rdx, %rcx
  rep movsb
4:mov $1, %eax
  ret
  .size urnic_guarded_copy, . - urnic_guarded_copy
urnic_guarded_fold_512:
  vbroadcasti32x4 (%rcx), %zmm20
  vmovd %r9d, %xmm23
  .irp sum, 16, 17, 18, 19
  vpxorq %zmm\sum, %zmm\sum, %zmm\sum
  .endr
0:
  .irp sum, 16, 17, 18, 19
  vmovdqu64 64 * (\sum - 16)(%rsi), %zmm21
  vmovdqu64 %zmm21, 64 * (\sum - 16)(%rdi)
  vpclmulqdq $0x00, %zmm20, %zmm\sum, %zmm22
  vpclmulqdq $0x11, %zmm20, %zmm\sum, %zmm\sum
  vpternlogq $0x96, %zmm21, %zmm22, %zmm\sum
  .endr
  vpxorq %zmm23, %zmm16, %zmm16
  vpxorq %zmm23, %zmm23, %zmm23
  add $256, %rsi
  add $256, %rdi
  sub $256, %rdx
  ja 0b
  .irp sum, 16, 17, 18, 19
  vmovdqu64 %zmm\sum, 64 * (\sum - 16)(%r8)
  .endr
  mov $1, %eax
  ret
  .size urnic_guarded_fold_512, . - urnic_guarded_fold_512
urnic_guarded_fold_256:
  vbroadcasti128 (%rcx), %ymm8
  vmovd %r9d, %xmm11
  .irp sum, 0, 1, 2, 3, 4, 5, 6, 7
  vmovdqu 32 * \sum(%rsi), %ymm\sum
  vmovdqu %ymm\sum, 32 * \sum(%rdi)
  .endr
  vpxor %ymm11, %ymm0, %ymm0
  jmp 1f
0:
  .irp sum, 0, 1, 2, 3, 4, 5, 6, 7
  vmovdqu 32 * \sum(%rsi), %ymm9
  vmovdqu %ymm9, 32 * \sum(%rdi)
  vpclmulqdq $0x00, %ymm8, %ymm\sum, %ymm10
  vpclmulqdq $0x11, %ymm8, %ymm\sum, %ymm\sum
  vpxor %ymm9, %ymm10, %ymm10
  vpxor %ymm10, %ymm\sum, %ymm\sum
  .endr
1:add $256, %rsi
  add $256, %rdi
  sub $256, %rdx
  ja 0b
  .irp sum, 0, 1, 2, 3, 4, 5, 6, 7
  vmovdqu %ymm\sum, 32 * \sum(%r8)
  .endr
  vzeroupper
  mov $1, %eax
  ret
  .size urnic_guarded_fold_256, . - urnic_guarded_fold_256
urnic_guarded_compare_swap:
  mov (%rsi), %rax
  lock cmpxchg %rdx, (%rdi)
  mov %rax, (%rsi)
  mov $1, %eax
  ret
urnic_guarded_fault:
  xor %eax, %eax
  ret
)"
#elif defined(__aarch64__)
    R"(
urnic_guarded_copy:
1:cmp x2, #32
  b.lo 2f
  ldp q0, q1, [x1], #32
  stp q0, q1, [x0], #32
  sub x2, x2, #32
  b 1b
2:cmp x2, #8
  b.lo 3f
  ldr x3, [x1], #8
  str x3, [x0], #8
  sub x2, x2, #8
  b 2b
3:tbz x2, #2, 5f
  ldr w3, [x1], #4
  str w3, [x0], #4
5:tbz x2, #1, 6f
  ldrh w3, [x1], #2
  strh w3, [x0], #2
6:tbz x2, #0, 4f
  ldrb w3, [x1]
  strb w3, [x0]
4:mov w0, #1
  ret
  .size urnic_guarded_copy, . - urnic_guarded_copy
urnic_guarded_compare_swap:
  ldr x3, [x1]
  dmb ish
1:ldaxr x4, [x0]
  cmp x4, x3
  b.ne 2f
  stlxr w5, x2, [x0]
  cbnz w5, 1b
2:str x4, [x1]
  mov w0, #1
  ret
urnic_guarded_fold_512:
urnic_guarded_fold_256:
urnic_guarded_fault:
  mov w0, #0
  ret
)"
#else
#error "urnic runs on x86-64 and arm64"
#endif
    ".popsection");

namespace urnic::core {

void guarded_fault() asm("urnic_guarded_fault");

namespace {

struct sigaction earlier_segv_action;
struct sigaction earlier_bus_action;
void (*crash_callback)();

auto& program_counter(void* context) {
  auto& machine = static_cast<ucontext_t*>(context)->uc_mcontext;
#if defined(__x86_64__)
  return machine.gregs[REG_RIP];
#else
  return machine.pc;
#endif
}

// NOLINTBEGIN(performance-no-int-to-ptr): SIG_DFL and SIG_IGN are casts.
void pass_on(int signal, siginfo_t* info, void* context) {
  struct sigaction& earlier = signal == SIGSEGV ? earlier_segv_action : earlier_bus_action;
  const struct sigaction action = earlier;
  const bool sent = info->si_code <= 0;
  if (action.sa_handler == SIG_IGN && sent) return;
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) {
    crash_callback();
    // A real fault repeats on return, and then meets the default action.
    sigaction(signal, &action, nullptr);
    if (sent) raise(signal);
    return;
  }
  if ((action.sa_flags & static_cast<int>(SA_RESETHAND)) != 0) earlier.sa_handler = SIG_DFL;
  if ((action.sa_flags & SA_SIGINFO) != 0) {
    action.sa_sigaction(signal, info, context);
  } else {
    action.sa_handler(signal);
  }
}
// NOLINTEND(performance-no-int-to-ptr)

void on_fault(int signal, siginfo_t* info, void* context) {
  auto& counter = program_counter(context);
  const auto at = static_cast<uintptr_t>(counter);
  const auto end = reinterpret_cast<uintptr_t>(&guarded_fault);
  if (info->si_code > 0 && at >= reinterpret_cast<uintptr_t>(&guarded_copy) && at < end) {
    counter = static_cast<std::remove_reference_t<decltype(counter)>>(end);
  } else {
    pass_on(signal, info, context);
  }
}

void install(int signal, struct sigaction& earlier) {
  sigaction(signal, nullptr, &earlier);
  struct sigaction ours = earlier;
  ours.sa_sigaction = on_fault;
  ours.sa_flags = (earlier.sa_flags & (SA_NODEFER | SA_RESTART)) | SA_SIGINFO | SA_ONSTACK;
  sigaction(signal, &ours, nullptr);
}

}  // namespace

void guard_against_faults(void (*on_crash)()) {
  static std::once_flag once;
  std::call_once(once, [on_crash] {
    crash_callback = on_crash;
    install(SIGSEGV, earlier_segv_action);
    install(SIGBUS, earlier_bus_action);
  });
}

}  // namespace urnic::core
