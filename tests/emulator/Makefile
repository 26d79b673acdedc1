# make -C tests/emulator OUT=DIR builds DIR/libcuda.so. The twins in atoms/ hide the real atoms.
KERNELS := ../../kernels-ptx
HEADERS := Makefile machine.h $(wildcard atoms/*.cuh $(KERNELS)/*.cuh $(KERNELS)/*.h)
OBJECTS := $(OUT)/driver.o $(OUT)/machine.o $(patsubst $(KERNELS)/%.cu,$(OUT)/%.o,$(wildcard $(KERNELS)/*.cu))
# Fortified longjmp refuses to change stacks. A misaligned access traps, as it does on a card.
CXXFLAGS := -std=c++17 -O2 -fvect-cost-model=dynamic -march=native -fPIC -fno-strict-aliasing -ffp-contract=off -fno-math-errno \
	-U_FORTIFY_SOURCE -fcf-protection=none -fsanitize=alignment -fsanitize-undefined-trap-on-error \
	-Wall -Werror -Wno-unknown-pragmas -Wno-parentheses -I.

$(OUT)/libcuda.so: $(OBJECTS)
	$(CXX) -shared -Wl,-Bsymbolic $^ -ldl -o $@

$(OUT)/%.o: %.cpp $(HEADERS)
	$(CXX) $(CXXFLAGS) -c $< -o $@

$(OUT)/%.o: $(KERNELS)/%.cu $(HEADERS)
	$(CXX) $(CXXFLAGS) -x c++ -c $< -o $@
