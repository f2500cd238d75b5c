// The sampler of src/text/sampler.c, in f32 and with no look at the whole row, and then the next step's inputs. A
// threadgroup takes a sequence and a thread a candidate, which it compares with all the others. Latency bounds it.

enum { IDS, POSITIONS, STARTS, KEY_LENGTHS };

struct Settings {
    ulong random;
    long last_n;
    float penalty;
    float temperature;
    float top_p;
    int top_k;
};

struct Sizes {
    uint batch;
    uint vocabulary;
    uint shortlist;
    uint room;
    uint has_sums;
};

// As wk_weight_sums.
struct Sums {
    float total;
    float token;
    float before;
    float through;
};

// In the order of their ids.
struct Candidates {
    threadgroup int *ids;
    threadgroup float *logits;
    threadgroup float *scores; // the logits with their penalties
    threadgroup float *weights;
    uint count;
    uint own; // this thread's; a spare thread has the last, and writes nothing
    bool writes;
};

inline void meet() {
    threadgroup_barrier(mem_flags::mem_threadgroup);
}

inline void put_in_order(Candidates list, int id, float logit) {
    if (list.writes) list.ids[list.own] = id;
    meet();

    uint place = 0;
    for (uint i = 0; i < list.count; i++) place += list.ids[i] < id ? 1u : 0u;
    meet();

    if (list.writes) {
        list.ids[place] = id;
        list.logits[place] = logit;
        list.scores[place] = logit;
    }
    meet();
}

// Threads that find the same token write the same score.
inline void penalise(Candidates list, float penalty, device const int *history, long count, Thread t) {
    for (long seen = t.thread_index_in_threadgroup; seen < count; seen += t.threads_per_threadgroup.x) {
        const int id = history[seen];
        uint place = 0;
        for (uint step = 128; step > 0; step /= 2)
            if (place + step < list.count && list.ids[place + step] <= id) place += step;

        const float logit = list.logits[place];
        if (list.ids[place] == id) list.scores[place] = logit < 0 ? logit * penalty : logit / penalty;
    }
    meet();
}

// Leaves a weight only to the candidates that top-k and top-p keep. `whole` is the sum of the whole row's weights, or 0
// if only the list's count.
inline void weigh(Candidates list, Settings settings, float whole) {
    const float score = list.scores[list.own];
    float best = score;
    int above = 0;
    for (uint i = 0; i < list.count; i++) {
        best = max(best, list.scores[i]);
        above += list.scores[i] > score ? 1 : 0;
    }

    const float weight = above == 0 ? 1.0f : above < settings.top_k ? exp((score - best) / settings.temperature) : 0.0f;
    if (list.writes) list.weights[list.own] = weight;
    meet();
    if (settings.top_p == 1) return;

    float total = 0;
    float tail = 0;
    for (uint i = 0; i < list.count; i++) {
        const float other = list.weights[i];
        total += other;
        tail += other < weight || (other == weight && i >= list.own) ? other : 0.0f;
    }
    meet();

    const float spare = total - settings.top_p * (whole > 0 ? whole : total);
    if (list.writes && tail < total && tail <= spare) list.weights[list.own] = 0;
    meet();
}

// As wk_next_uniform, from the state that has been advanced.
inline float uniform_of(ulong bits) {
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9ul;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebul;
    return float(uint((bits ^ bits >> 31) >> 40)) / 16777216.0f;
}

// With a draw of 0, the first that has any weight. Whatever the weights, one of the ids.
inline int draw(Candidates list, float uniform) {
    float total = 0;
    for (uint i = 0; i < list.count; i++) total += list.weights[i];

    float left = uniform * total;
    uint place = 0;
    for (uint i = 0; i + 1 < list.count; i++) {
        left -= list.weights[i];
        place += left >= 0 ? 1u : 0u;
    }
    return list.ids[place];
}

// The first id whose running sum is above `place`, or the last.
template <typename S> uint find_in(device const S *sums, uint count, float place) {
    uint id = 0;
    for (uint step = 1u << (31 - clz(count)); step > 0; step /= 2)
        if (id + step < count && float(sums[id + step - 1]) <= place) id += step;
    return id;
}

// `sums` are the running sums of the row's weights, or anything if there are none.
template <typename T, typename S>
void guess(device const T *logits, device const long *largest, device const S *sums, device float *shortlists,
           device long *inputs, device float *all_settings, device int *history, constant Sizes &p, Thread t) {
    const ulong row = t.threadgroup_position_in_grid.x;
    const uint index = t.thread_index_in_threadgroup;
    const uint threads = t.threads_per_threadgroup.x;
    threadgroup float *scratch = (threadgroup float *)t.threadgroup_memory;
    const Candidates list = {(threadgroup int *)scratch, scratch + threads, scratch + 2 * threads,
                             scratch + 3 * threads,      p.shortlist,       min(index, p.shortlist - 1),
                             index < p.shortlist};

    device Settings *own_settings = (device Settings *)all_settings + row;
    inputs += row;
    history += row * p.room;
    sums += row * p.vocabulary;
    shortlists += row * (2 * p.shortlist + sizeof(Sums) / sizeof(float));

    const Settings settings = *own_settings;
    const long position = inputs[POSITIONS * p.batch];
    const int fed = int(inputs[IDS * p.batch]);
    Sums found = {p.has_sums ? float(sums[p.vocabulary - 1]) : 0.0f, 0.0f, 0.0f, 0.0f};
    const int id = int(largest[row * p.shortlist + list.own]);
    const float logit = float(logits[row * p.vocabulary + ulong(id)]);
    if (list.writes) {
        shortlists[index] = logit;
        shortlists[p.shortlist + index] = float(id);
    }
    if (position == 0) return;

    const bool penalises = settings.penalty != 1;
    if (penalises && index == 0) history[position] = fed;
    threadgroup_barrier(mem_flags::mem_device);

    put_in_order(list, id, logit);
    if (penalises) {
        const long seen = settings.last_n > 0 ? min(settings.last_n, position + 1) : position + 1;
        penalise(list, settings.penalty, history + (position + 1 - seen), seen, t);
    }
    weigh(list, settings, found.total);
    if (index > 0) return;

    const ulong random = settings.random + 0x9e3779b97f4a7c15ul;
    const float uniform = settings.temperature > 0 ? uniform_of(random) : 0.0f;
    const bool is_open = p.has_sums && p.shortlist == 1;
    const int token = is_open ? int(find_in(sums, p.vocabulary, uniform * found.total)) : draw(list, uniform);
    found.token = float(token);
    if (is_open) {
        found.before = token > 0 ? float(sums[token - 1]) : 0.0f;
        found.through = float(sums[token]);
    }

    *(device Sums *)(shortlists + 2 * p.shortlist) = found;
    own_settings->random = random;
    inputs[IDS * p.batch] = token;
    inputs[POSITIONS * p.batch] = position + 1;
    inputs[STARTS * p.batch] = position + 1;
    inputs[KEY_LENGTHS * p.batch] = position + 2;
}
