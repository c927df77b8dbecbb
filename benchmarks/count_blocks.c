// A plugin for QEMU 7. Between one call of getppid and the next, it counts how often each
// block of the guest's code runs. Then it prints "block COUNT ADDRESS INSTRUCTION..." for each.

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

// From qemu-plugin.h, which Debian does not ship.
size_t qemu_plugin_tb_n_insns(void *block);
uint64_t qemu_plugin_tb_vaddr(void *block);
void *qemu_plugin_tb_get_insn(void *block, size_t index);
const uint32_t *qemu_plugin_insn_data(void *instruction);
void qemu_plugin_register_vcpu_tb_exec_inline(void *block, int op, void *counter, uint64_t step);
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t id, void (*)(uint64_t, void *));
void qemu_plugin_register_vcpu_syscall_cb(uint64_t id, void (*)(uint64_t, unsigned, int64_t));
int qemu_plugin_version = 1;
enum { INLINE_ADD = 0, GETPPID = 173 };

static struct block {
    struct block *next;
    uint64_t count, address, length;
    uint32_t code[];
} *blocks;

static void on_translation(uint64_t id, void *translated) {
    size_t length = qemu_plugin_tb_n_insns(translated);
    struct block *block = malloc(sizeof *block + length * sizeof *block->code);
    *block = (struct block){blocks, 0, qemu_plugin_tb_vaddr(translated), length};
    for (size_t i = 0; i < length; i++)
        block->code[i] = *qemu_plugin_insn_data(qemu_plugin_tb_get_insn(translated, i));
    qemu_plugin_register_vcpu_tb_exec_inline(translated, INLINE_ADD, &block->count, 1);
    blocks = block;
}

static void on_system_call(uint64_t id, unsigned cpu, int64_t number) {
    static int is_counting;
    if (number != GETPPID) return;
    for (struct block *block = blocks; block; block = block->next) {
        if (is_counting && block->count) {
            printf("block %" PRIx64 " %" PRIx64, block->count, block->address);
            for (size_t i = 0; i < block->length; i++) printf(" %" PRIx32, block->code[i]);
            puts("");
        }
        block->count = 0;
    }
    fflush(stdout);
    is_counting = !is_counting;
}

int qemu_plugin_install(uint64_t id) {
    qemu_plugin_register_vcpu_tb_trans_cb(id, on_translation);
    qemu_plugin_register_vcpu_syscall_cb(id, on_system_call);
    return 0;
}
