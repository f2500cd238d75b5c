// Type traits.
namespace metal {

template <typename T, T VALUE> struct integral_constant {
    typedef T value_type;
    static constexpr T value = VALUE;
    constexpr operator T() const {
        return VALUE;
    }
};
template <bool VALUE> using bool_constant = integral_constant<bool, VALUE>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;

template <bool CONDITION, typename T = void> struct enable_if : __sim::enable<CONDITION, T> {};
template <bool CONDITION, typename T = void> using enable_if_t = typename enable_if<CONDITION, T>::type;

template <bool CONDITION, typename A, typename B> struct conditional : enable_if<true, A> {};
template <typename A, typename B> struct conditional<false, A, B> : enable_if<true, B> {};
template <bool CONDITION, typename A, typename B> using conditional_t = typename conditional<CONDITION, A, B>::type;

template <typename A, typename B> struct is_same : bool_constant<__is_same(A, B)> {};
template <typename A, typename B> constexpr bool is_same_v = __is_same(A, B);
template <typename A, typename B> struct is_convertible : bool_constant<__is_convertible(A, B)> {};
template <typename A, typename B> constexpr bool is_convertible_v = __is_convertible(A, B);

#ifdef __HAVE_BFLOAT__
#define __SIM_IS_BFLOAT(T) __is_same(__remove_cv(T), bfloat)
#else
#define __SIM_IS_BFLOAT(T) false
#endif

#define __SIM_PROPERTY(name, test)                                                                                     \
    template <typename T> struct name : bool_constant<test> {};                                                        \
    template <typename T> constexpr bool name##_v = test;
__SIM_PROPERTY(is_integral, __is_integral(T))
__SIM_PROPERTY(is_floating_point, __is_floating_point(T) || __SIM_IS_BFLOAT(T))
__SIM_PROPERTY(is_arithmetic, __is_arithmetic(T) || __SIM_IS_BFLOAT(T))
__SIM_PROPERTY(is_signed, __is_signed(T) || __SIM_IS_BFLOAT(T))
__SIM_PROPERTY(is_unsigned, __is_unsigned(T))
__SIM_PROPERTY(is_const, __is_const(T))
__SIM_PROPERTY(is_pointer, __is_pointer(T))

#define __SIM_TRANSFORM(name)                                                                                          \
    template <typename T> struct name : enable_if<true, __##name(T)> {};                                               \
    template <typename T> using name##_t = typename name<T>::type;
__SIM_TRANSFORM(remove_const)
__SIM_TRANSFORM(remove_cv)
__SIM_TRANSFORM(make_signed)
__SIM_TRANSFORM(make_unsigned)

template <typename T> struct remove_reference : enable_if<true, __remove_reference_t(T)> {};
template <typename T> using remove_reference_t = typename remove_reference<T>::type;

} // namespace metal
