# make -C tests/emulator OUT=DIR builds DIR/libcuda.so and DIR/tables. The twins in atoms/ hide the real atoms.
KERNELS := ../../kernels-ptx
MACHINE := $(OUT)/tensor_map.o $(OUT)/driver.o $(OUT)/machine.o $(OUT)/tensor_cores.o
# Fortified longjmp refuses to change stacks.
CXXFLAGS := -std=c++17 -march=native -fPIC -fno-semantic-interposition -fno-strict-aliasing -ffp-contract=off \
	-fno-math-errno -U_FORTIFY_SOURCE -fcf-protection=none -Wall -Werror -Wno-unknown-pragmas -Wno-parentheses -Wno-psabi \
	-I. -I$(KERNELS) -MMD -MP

all: $(OUT)/libcuda.so $(OUT)/tables

$(OUT)/tables: tables.cpp $(MACHINE) Makefile
	$(CXX) $(CXXFLAGS) $< $(MACHINE) -ldl -o $@

$(OUT)/libcuda.so: $(MACHINE) $(patsubst $(KERNELS)/%.cu,$(OUT)/%.o,$(wildcard $(KERNELS)/*/*.cu))
	$(CXX) -shared -Wl,-Bsymbolic $^ -ldl -o $@

$(OUT)/machine.o: CXXFLAGS := $(filter-out -march=native,$(CXXFLAGS))

$(OUT)/%.o: %.cpp Makefile
	$(CXX) $(CXXFLAGS) -O3 -c $< -o $@

# A misaligned access traps, as it does on a card.
$(OUT)/%.o: $(KERNELS)/%.cu Makefile
	mkdir -p $(@D)
	$(CXX) $(CXXFLAGS) -O1 -fsanitize=alignment -fsanitize-undefined-trap-on-error -x c++ -c $< -o $@

-include $(wildcard $(OUT)/*.d $(OUT)/*/*.d)
