/* int32[2] */
#include <stdint.h>
const int32_t op000_t3_multiplier[2] = {
  1374389504, 1374389504,
};
