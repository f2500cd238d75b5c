// Finding added tokens in text.
#include "text/added.h"

#include "text/unicode.h"

typedef struct node {
    uint32_t child;
    uint32_t sibling;
    wk_added_token token;
    bool ends_token;
    char byte;
} node;

static node *node_at(const wk_added_set *set, uint32_t link) {
    return (node *)set->nodes.data + (link - 1);
}

wk_status wk_added_insert(wk_added_set *set, wk_span spelling, wk_added_token token) {
    if (!spelling.length) return WK_OK;

    // With the room made first, the links stay where they are.
    if (!wk_bytes_reserve(&set->nodes, spelling.length * sizeof(node))) return wk_text_no_memory();

    uint32_t *link = &set->roots[(unsigned char)spelling.data[0]];
    for (size_t i = 0; i < spelling.length; i++) {
        if (i > 0) link = &node_at(set, *link)->child;
        // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): a link leads only to a written node
        while (*link && node_at(set, *link)->byte != spelling.data[i]) link = &node_at(set, *link)->sibling;
        if (*link) continue;

        set->nodes.length += sizeof(node);
        *link = (uint32_t)(set->nodes.length / sizeof(node));
        *node_at(set, *link) = (node){.byte = spelling.data[i]};
    }

    node_at(set, *link)->token = token;
    node_at(set, *link)->ends_token = true;
    return WK_OK;
}

// The longest token that starts at `start`, or NULL.
static const wk_added_token *longest_at(const wk_added_set *set, wk_span text, size_t start, size_t *end) {
    const wk_added_token *found = NULL;
    uint32_t link = set->roots[(unsigned char)text.data[start]];

    for (size_t at = start; link && at < text.length;) {
        const node *here = node_at(set, link);
        if (here->byte != text.data[at]) {
            link = here->sibling;
            continue;
        }

        link = here->child;
        at++;
        if (here->ends_token) {
            found = &here->token;
            *end = at;
        }
    }
    return found;
}

static int32_t code_before(wk_span text, size_t offset) {
    return wk_utf8_code(text.data + wk_utf8_previous(text.data, offset));
}

static bool touches_word(wk_span text, size_t start, size_t end) {
    return (start > 0 && wk_is_word_character(code_before(text, start))) ||
           (end < text.length && wk_is_word_character(wk_utf8_code(text.data + end)));
}

int32_t wk_added_next(const wk_added_set *set, wk_span text, bool pass_over_special, wk_added_search *search,
                      wk_span *before) {
    const size_t consumed = search->consumed;

    while (set->nodes.length && search->resume < text.length) {
        size_t start = search->resume;
        size_t end = start + 1;
        const wk_added_token *token = longest_at(set, text, start, &end);
        search->resume = end;
        if (!token || (token->special && pass_over_special)) continue;
        if (token->single_word && touches_word(text, start, end)) continue;

        while (token->strip_left && start > consumed && wk_is_space(code_before(text, start)))
            start = wk_utf8_previous(text.data, start);

        // A token may lie among the spaces that the last one swallowed. Those need no second look.
        if (token->strip_right && end < consumed) end = consumed;
        while (token->strip_right && end < text.length && wk_is_space(wk_utf8_code(text.data + end)))
            end += wk_utf8_width(text.data[end]);

        *before = wk_span_part(text, consumed, start > consumed ? start : consumed);
        search->start = start;
        search->consumed = end;
        return token->id;
    }

    *before = wk_span_part(text, consumed, text.length);
    return -1;
}
