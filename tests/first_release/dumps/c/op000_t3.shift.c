/* int32[2] */
#include <stdint.h>
const int32_t op000_t3_shift[2] = {
  -8, -7,
};
