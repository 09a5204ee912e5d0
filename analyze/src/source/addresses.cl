/* CLT_ADDRESS gives a pointer to any memory but constant as a number. */
#if __OPENCL_C_VERSION__ == 200 || defined(__opencl_c_generic_address_space)
/* A pointer may have another value once it is generic, so all addresses are taken as generic ones. PoCL has these macros
 * without such pointers, so the compiler is asked. */
#define CLT_HAS_GENERIC (!__builtin_types_compatible_p(void *, __private void *))
#define CLT_WIDEST(pointer) __typeof__(__builtin_choose_expr(CLT_HAS_GENERIC, (const volatile void *)0, pointer))
#define CLT_ADDRESS(pointer) ((ulong)(size_t)(CLT_WIDEST(pointer))(pointer))
#else
#define CLT_HAS_GENERIC 0
#define CLT_ADDRESS(pointer) ((ulong)(size_t)(pointer))
#endif

