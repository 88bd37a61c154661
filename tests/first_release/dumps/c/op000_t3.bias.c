/* int32[2] */
#include <stdint.h>
const int32_t op000_t3_bias[2] = {
  -70000, 900,
};
