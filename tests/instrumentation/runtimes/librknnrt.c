/* Stands in for Rockchip's librknnrt.so, which needs an NPU, under the real rknn-toolkit-lite2 wheel.
 *
 * The model has one 1x8x8x3 input, and one INT8 output of four values. The "model file" is the layer table that it
 * prints. FAKE_RKNN_RUN and FAKE_RKNN_OUTPUTS hold the codes that rknn_run and rknn_outputs_get return. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { QUERY_IN_OUT_NUM = 0, QUERY_INPUT_ATTR = 1, QUERY_OUTPUT_ATTR = 2, QUERY_SDK_VERSION = 5 };
enum { TYPE_INT8 = 2, QUANTIZED_AFFINE = 2, FORMAT_NHWC = 1, FORMAT_UNDEFINED = 3 };

struct tensor {
    uint32_t index, rank, extents[16];
    char name[256];
    uint32_t count, size, format, type, quantization;
    int8_t fraction_bits;
    int32_t zero_point;
    float scale;
};

struct output {
    uint8_t wants_float, is_preallocated;
    uint32_t index;
    void *buffer;
    uint32_t size;
};

static float values[4] = {-3.0f, 0.5f, 1.0f, 22.7f}; /* the last is the largest that the grid holds */
static char *layer_table;

static int code(const char *variable) { return getenv(variable) ? atoi(getenv(variable)) : 0; }

int rknn_init(uint64_t *context, const char *model, uint32_t size, uint32_t flags, void *extension) {
    layer_table = strndup(model, size);
    *context = 1;
    return 0;
}

int rknn_query(uint64_t context, int what, void *answer, uint32_t size) {
    struct tensor input = {0, 4, {1, 8, 8, 3}, "x", 192, 192, FORMAT_NHWC, TYPE_INT8, QUANTIZED_AFFINE, 0, -128, 1};
    struct tensor output = {0, 2, {1, 4}, "y", 4, 4, FORMAT_UNDEFINED, TYPE_INT8, QUANTIZED_AFFINE, 0, -100, 0.1f};
    switch (what) {
    case QUERY_IN_OUT_NUM:
        ((uint32_t *)answer)[0] = ((uint32_t *)answer)[1] = 1;
        return 0;
    case QUERY_INPUT_ATTR:
    case QUERY_OUTPUT_ATTR:
        *(struct tensor *)answer = what == QUERY_INPUT_ATTR ? input : output;
        return 0;
    case QUERY_SDK_VERSION:
        strcpy(answer, "2.3.2 (0000000000@2025-04-09T09:09:27)");
        strcpy((char *)answer + 256, "0.9.8");
        return 0;
    default:
        return -6;
    }
}

int rknn_run(uint64_t context, void *extension) {
    if (code("RKNN_LOG_LEVEL") >= 4)
        puts(layer_table);
    return code("FAKE_RKNN_RUN");
}

int rknn_outputs_get(uint64_t context, uint32_t count, struct output *outputs, void *extension) {
    if (outputs->is_preallocated)
        memcpy(outputs->buffer, values, sizeof values);
    else
        outputs->buffer = values;
    outputs->size = sizeof values;
    return code("FAKE_RKNN_OUTPUTS");
}

int rknn_inputs_set(uint64_t context, uint32_t count, void *inputs) { return 0; }
int rknn_outputs_release(uint64_t context, uint32_t count, struct output *outputs) { return 0; }
int rknn_set_core_mask(uint64_t context, int mask) { return 0; }
int rknn_destroy(uint64_t context) { return 0; }
int rknn_set_input_shapes(uint64_t context, uint32_t count, struct tensor *inputs) { return 0; }
